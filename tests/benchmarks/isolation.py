"""Keeps a measured process away from the user's credentials and from every host but 127.0.0.1."""

import os
import resource
import socket

from tests.benchmarks.workloads import KEY, REGION

ENVIRONMENT = {
    **{name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH", "TMPDIR") if name in os.environ},
    **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), KEY),
    **dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), REGION),
    **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull),
    **dict.fromkeys(
        (
            "AWS_EC2_METADATA_DISABLED",
            "DO_NOT_TRACK",
            "HF_HUB_OFFLINE",
            "LITELLM_DISABLE_LATEST_RELEASE_CHECK",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS",
            "LITELLM_LOCAL_AUTOROUTER_PRESETS",
            "LITELLM_LOCAL_BLOG_POSTS",
            "LITELLM_LOCAL_MODEL_COST_MAP",
            "LITELLM_LOCAL_POLICY_TEMPLATES",
            "LITELLM_TELEMETRY_DISABLED",
            "OPENAI_AGENTS_DISABLE_TRACING",
            "OTEL_SDK_DISABLED",
            "PYDANTIC_AI_NO_BANNER",
            "PYDANTIC_AI_NO_VERSION_CHECK",
        ),
        "true",
    ),
    "AGNO_TELEMETRY": "false",  # It overrules the argument `telemetry`.
    "LITELLM_MODE": "PRODUCTION",  # or it loads a .env file
}

refused = []
"""Hosts that something asked for. A library may swallow the error, so the worker looks here too."""


def allow_many_files():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (10_240 if hard == resource.RLIM_INFINITY else hard, hard))


def _guarded(function, host_of):
    def guarded(*arguments, **keywords):
        if (host := host_of(*arguments, **keywords)) not in ("127.0.0.1", b"127.0.0.1"):
            refused.append(host)
            raise PermissionError(f"A benchmark reaches only 127.0.0.1, not {host!r}.")
        return function(*arguments, **keywords)

    return guarded


def isolate():
    """It replaces functions of `socket`, since an audit hook would slow down the code that is measured."""
    os.environ.clear()
    os.environ.update(ENVIRONMENT)
    allow_many_files()
    for name in ("connect", "connect_ex", "sendto"):
        setattr(socket.socket, name, _guarded(getattr(socket.socket, name), lambda *arguments: arguments[-1][0]))
    for name in ("getaddrinfo", "gethostbyname"):
        setattr(socket, name, _guarded(getattr(socket, name), lambda host, *_, **__: host))
