"""Defines and checks the options of the `bedrock` battery."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import attrs

from adk_core import Options, OptionsError
from adk_core.battery import PORTABLE_OPTIONS, Range
from adk_plugins._shared.options import (
    AlternationPolicy,
    HostedTools,
    PromptCaching,
    check_host_label,
)
from adk_plugins.bedrock_converse.profiles import FamilyName
from adk_plugins.bedrock_converse.wire import Guardrail


def check_region(region: str, source: str) -> None:
    """Raise `OptionsError` if `region` is malformed. `source` says where the value came from."""
    check_host_label(region, source, "the name of a region such as 'us-east-1'")


@attrs.frozen(kw_only=True)
class BedrockOptions(Options):
    """The options of the `bedrock` battery, which speaks Converse and needs the extra `bedrock`.

    Each of these settings comes from the first place that has it:

    - The Bedrock API key: `api_key`, `AWS_BEARER_TOKEN_BEDROCK`. The variable is ignored if an AWS profile is set or
      `api_key` is `""`.
    - AWS credentials, if there is no key: the environment, the AWS profile, the container, the instance.
    - The address: `base_url`, `AWS_ENDPOINT_URL_BEDROCK_RUNTIME`, `AWS_ENDPOINT_URL`, the AWS profile, the region's
      endpoint.
    - Certificate authorities: `AWS_CA_BUNDLE`, the AWS profile's `ca_bundle`, `REQUESTS_CA_BUNDLE`, those that every
      battery trusts.

    Claude gets an output limit from its profile unless you set `max_tokens`. Bedrock reserves that many tokens of your
    quota while a request runs, so set a lower limit if you are throttled.

    Images and documents can be sent as data, and to Nova also by `s3://` URL. Nova also takes video, and Voxtral
    takes audio. Converse does not count reasoning separately, so `usage.reasoning_tokens` is 0.
    """

    address_fields: ClassVar[tuple[str, ...]] = ("base_url", "region", "aws_profile")
    address_variables: ClassVar[tuple[str, ...]] = (
        "AWS_REGION",
        "AWS_DEFAULT_REGION",
        "AWS_PROFILE",
        "AWS_ENDPOINT_URL",
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    )
    computed_fields: ClassVar[frozenset[str]] = frozenset({"modelId", "messages", "system", "toolConfig"})
    portable_options: ClassVar[frozenset[str]] = frozenset(PORTABLE_OPTIONS)
    wire_spellings: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "reasoning_effort": tuple(
            f"additional_model_request_fields.{name}"
            for name in (
                "thinking",
                "output_config.effort",
                "reasoningConfig",
                "reasoning_effort",
                "reasoning_config",
                "reasoning",
            )
        )
    }

    region: str | None = None
    """The AWS region. It defaults to `AWS_REGION`, `AWS_DEFAULT_REGION` or the AWS profile's region."""
    aws_profile: str | None = None
    """The name of the AWS profile. If you set it, keys in the environment are not used. It has nothing to do with the
    option `profile`, which describes the model."""
    model_family: FamilyName | None = None
    """The family of the model, for an ARN that does not show it. The model then gets the profile of that family's
    newest model."""
    alternation_policy: AlternationPolicy = "merge"
    """How the user and the assistant are made to take turns. The values are those of the `anthropic` battery."""
    prompt_caching: PromptCaching = False
    """Whether cache points follow the tools, the system prompt and the user's last two turns. `"5m"` or `"1h"` also
    sets the cache's lifetime. Only Claude and Nova get cache points, and only Claude gets `"1h"`."""
    guardrail: Guardrail | None = None
    """A Bedrock guardrail, with its `identifier` and `version`, and optionally `trace` and `stream_processing_mode`. If
    it intervenes, the stop reason is `"content_filter"`. The hook `on_generation` gets the response with its trace."""
    hosted_tools: HostedTools = attrs.field(default=(), repr=False)
    """Tools that the provider runs, such as `{"systemTool": {"name": "nova_grounding"}}`. Their blocks are sent back
    only to models of the same family."""
    native_output: bool | None = None
    """Whether a typed answer is asked for with a schema, and not through a tool. By default the model's profile
    decides."""

    temperature: Annotated[float, Range(0, 1)] | None = None
    """How random the sampling is."""
    service_tier: Literal["default", "flex", "priority", "reserved"] | str | None = None
    """The tier of price and speed at which the request is served."""
    latency: Literal["standard", "optimized"] | None = None
    """Whether to use the version of the model that is optimised for latency."""
    request_metadata: Mapping[str, str] | None = None
    """Up to 16 labels by which the invocation logs can be filtered."""
    additional_model_request_fields: Mapping[str, Any] | None = attrs.field(default=None, repr=False)
    """Fields that Converse passes on to the model, such as Claude's `{"thinking": {"type": "adaptive"}}`."""

    def check(self) -> None:
        if self.region is not None:
            check_region(self.region, "Option region")
        if self.aws_profile == "":
            raise OptionsError("Option aws_profile must be the name of an AWS profile, not an empty string.")
        if len(self.stop_sequences or ()) > 2500:
            raise OptionsError("Option stop_sequences must have at most 2,500 strings.")
        if self.guardrail and not (
            self.guardrail["identifier"] and re.fullmatch("[1-9][0-9]{0,7}|DRAFT", self.guardrail["version"])
        ):
            raise OptionsError("Option guardrail needs an identifier, and a version such as '1' or 'DRAFT'.")
