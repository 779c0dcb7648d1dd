"""Rows for a `ModelTable` that say which markers each model's chat template treats as structure.

The markers come from the makers' templates, as shipped in xinference 4.1.0 and llama.cpp (`models/templates`). A model
that matches no row has `template_markers=None`, which means every known marker.
"""

from adk_core.models import template_markers
from adk_core.models.table import ModelRow as Row

_START = r"(^|[/.:])"
_HOSTED = (
    rf"{_START}(claude\b|(chat)?gpt-(?!oss)|o[134]\b|chat-latest|daybreak-|gemini-|nano-banana|grok-|amazon[./]nova)"
)
# Hosts at which a model's name can be trusted: the battery's default address, the makers' APIs, and the clouds and
# gateways that assign names themselves.
_PROVIDERS = (
    r"^$|(^|\.)(api\.(openai\.com|anthropic\.com|x\.ai)|openrouter\.ai|ai-gateway\.vercel\.sh"
    r"|(openai|services\.ai|cognitiveservices)\.azure\.com|(generativelanguage|([\w-]+-)?aiplatform)\.googleapis\.com"
    r"|bedrock-[\w-]+\.[\w-]+\.(amazonaws\.com|api\.aws))(:443)?$"
)
# The words that may follow the family in a maker's own id: versions, sizes, editions and quantisations. A fine-tune has
# some other word in its id, and often a different template from its base model.
_EDITION = (
    r"[\d.]*+([-_:.]([a-z]{0,2}\d[a-z\d]*+|[kms]|air|awq|chat|cloud|coder|flash|free|gguf|gptq|instant|instruct|int\d"
    r"|it|large|latest|maverick|max|medium|mini|mlx|nemo|next|omni|plus|preview|pro|reasoner|reasoning|safeguard|scout"
    r"|small|thinking|tiny|turbo|versatile|vision|vl|[ahr])(?![a-z\d]))*+$"
)


def _family(names: str, *markers: str) -> Row:
    """Return a row that assigns `markers` to the maker's own models of the families in `names`."""
    return Row(rf"{_START}({names}){_EDITION}", template_markers=markers)


CHAT_TEMPLATES = (
    # At an unknown host, a hosted model's name may be a gateway's route to that model, or an alias of an open model.
    Row(_HOSTED, template_markers=template_markers.UNMISTAKABLE),
    Row(_HOSTED, host=_PROVIDERS, template_markers=()),
    _family(r"(meta-)?llama-?[34]|gpt-oss|phi-?[34]|(c4ai-)?command", template_markers.PIPED),
    _family(r"qwen|qwq|granite|smollm", *template_markers.CHATML),
    _family(r"deepseek", template_markers.PIPED, *template_markers.THINK, *template_markers.DEEPSEEK),
    _family(r"kimi", template_markers.PIPED, *template_markers.THINK, *template_markers.KIMI),
    _family(r"glm", *template_markers.CHATML, *template_markers.GLM),
    _family(r"gemma(-?3n)?", *template_markers.GEMMA),
    _family(
        r"(open-)?(mistral|mixtral|ministral|magistral|codestral|devstral|pixtral|voxtral)", *template_markers.MISTRAL
    ),
    _family(r"minimax-m[2-9]", *template_markers.THINK, *template_markers.MINIMAX),
)
"""The `ModelRow`s that give each family of models its `template_markers`."""
