"""The battery `vertex`: Gemini models on Google Cloud's Vertex AI."""

import attrs

from adk_plugins.gemini import GeminiOptions
from adk_plugins.gemini import battery as gemini


@attrs.frozen(kw_only=True)
class VertexOptions(GeminiOptions):
    """The options of the `vertex` battery, which are those of `gemini` with `vertex` on."""

    vertex: bool = True
    """Whether requests go to Vertex AI. `GeminiOptions` says how the address and credentials are then found."""


battery = gemini.derive(options=VertexOptions)
