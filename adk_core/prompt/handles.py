"""What the model sees in place of a large text."""

from adk_core.conversation import Artifact, Retrievable
from adk_core.hookspecs import hookimpl
from adk_core.values.request import Request


@hookimpl
async def render_artifact_handle(request: Request, artifact: Artifact) -> str:
    return (
        f"This is too large to show, and is stored as the artifact {artifact.id}: "
        f"{artifact.kind}, {artifact.size} bytes, {artifact.lines} lines."
    )


@hookimpl
async def render_retrievable_handle(request: Request, retrievable: Retrievable, artifact: Artifact) -> str:
    return await request.hooks.render_artifact_handle(artifact=artifact)
