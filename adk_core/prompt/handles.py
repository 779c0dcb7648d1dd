"""What the model sees in place of a large text."""

from adk_core import limits
from adk_core.artifacts.tools import offered_tools
from adk_core.conversation import Artifact, Retrievable
from adk_core.hookspecs import hookimpl
from adk_core.values.request import Request


@hookimpl
async def render_artifact_handle(request: Request, artifact: Artifact) -> str:
    suits = {
        "artifact_grep": True,
        "artifact_read": True,
        "artifact_json": artifact.kind == "json" and artifact.size <= limits.ARTIFACT_JSON_BYTES,
        "artifact_markdown": artifact.kind == "markdown",
    }
    offered = offered_tools(request)
    names = " or ".join(name for name in suits if suits[name] and name in offered)
    advice = f" To query it, pass that id as `artifact` to {names}." if names else ""
    return (
        f"This is too large to show, and is stored as the artifact {artifact.id} "
        f"({artifact.kind}, {artifact.size} bytes, {artifact.lines} lines).{advice}"
    )


@hookimpl
async def render_retrievable_handle(request: Request, retrievable: Retrievable, artifact: Artifact) -> str:
    return await request.hooks.render_artifact_handle(artifact=artifact)
