"""The rows for models that are served on more than one wire. A family's first row describes its newest model.

Sources, as the comments name them:
- litellm: `model_prices_and_context_window_backup.json` in litellm 1.114.2.
- pydantic-ai: the file of that name in pydantic-ai 2.82.0.

`context_window` covers input and output. Where litellm limits the input alone, the window is the sum of both limits.
"""

from adk_core.models.chat_templates import CHAT_TEMPLATES
from adk_core.models.table import ModelRow as Row

_LOW_TO_HIGH = ("low", "medium", "high")
_LOW_TO_MAX = (*_LOW_TO_HIGH, "xhigh", "max")

# Ids are written `claude-opus-4-5`, `claude-opus-4.5` and `claude-4.5-opus`, and a date or version may follow.
_CLAUDE = r"claude-([a-z]+-)?"
_NO_MINOR = r"(?![.-][1-9]\d?(?![\da-z])|\d)"

CLAUDE_MODELS = (
    # Sizes: litellm. The rest: pydantic-ai, profiles/anthropic.py.
    Row(
        r"claude",
        family="claude",
        schema_dialect="claude",
        context_window=1_000_000,
        max_output_tokens=128_000,
        forced_tool_choice=False,
        native_output=True,
        native_output_with_tools=True,
        answers_beside_calls=True,
        caching="marked",
        binds_reasoning=True,
    ),
    # Claude refuses to answer if the history has another model's reasoning as text, and imitates the tags around its
    # own.
    Row(r"claude", takes_thoughts_as_text=False),
    # Media: Anthropic's guide "Vision". An image may have 5 MiB as base64.
    Row(
        r"claude",
        max_request_bytes=32_000_000,
        max_images=600,
        max_image_bytes=3_932_160,
        max_image_side=8000,
        many_images=20,
        many_images_side=2000,
    ),
    Row(rf"{_CLAUDE}(4[.-][15]\b|4{_NO_MINOR}|3\b)", max_images=100),
    Row(r"claude-haiku-5[.-]5\b", forced_tool_choice=True),
    Row(r"claude-mythos-5[.-]1\b", binds_reasoning=False),
    Row(
        rf"{_CLAUDE}(5{_NO_MINOR}|[34]\b|v?[12]\b|instant|preview)",
        forced_tool_choice=True,
        binds_reasoning=False,
    ),
    Row(rf"{_CLAUDE}4[.-]5\b", context_window=200_000, max_output_tokens=64_000),
    # These older models reject a request whose input and output limit together exceed the window.
    Row(
        rf"{_CLAUDE}(4{_NO_MINOR}|4[.-]1\b|3\b)",
        context_window=200_000,
        max_output_tokens=64_000,
        default_output_tokens=16_384,
        native_output=False,
    ),
    Row(rf"claude-(opus-4{_NO_MINOR}|4-opus)", max_output_tokens=32_000),
    Row(rf"{_CLAUDE}4[.-]1\b", max_output_tokens=32_000, native_output=True),
    Row(r"claude-3[.-]5\b", max_output_tokens=8192),
    Row(r"claude-3-(haiku|sonnet|opus)", max_output_tokens=4096),
    Row(
        r"claude-(instant|v?[12]\b)",
        context_window=100_000,
        max_output_tokens=4096,
        native_output=False,
        caching="none",
    ),
    # Portable options: pydantic-ai 2.85.0, profiles/anthropic.py. The newest models cannot turn thinking off.
    Row(r"claude", sampling="never", reasons_by_default=True, reasoning_efforts=_LOW_TO_MAX),
    Row(rf"claude-((haiku|sonnet)-5[.-]5\b|(opus|sonnet)-5{_NO_MINOR})", reasoning_efforts=("none", *_LOW_TO_MAX)),
    Row(
        rf"{_CLAUDE}[34]\b",
        sampling="without-reasoning",
        reasons_by_default=False,
        reasoning_efforts=("none", "minimal", *_LOW_TO_MAX),
    ),
    Row(rf"{_CLAUDE}4[.-][156]\b", temperature_with_top_p=False),
    Row(rf"{_CLAUDE}4[.-]6\b", reasoning_efforts=("none", *_LOW_TO_HIGH, "max")),
    Row(rf"{_CLAUDE}4[.-][78]\b", sampling="never", reasoning_efforts=("none", *_LOW_TO_MAX)),
    Row(r"claude-(3(?![.-]7)|instant|v?[12]\b)", sampling="always", reasons_by_default=False, reasoning_efforts=()),
)
"""The `ModelRow`s for Anthropic's Claude models, to put in a `ModelTable`."""

_GPT = r"(^|[/.:])(chat)?gpt-"
_O_SERIES = r"(^|[/:])o[134]\b"

OPENAI_MODELS = (
    # Sizes and caching: litellm. Native output and roles: pydantic-ai, profiles/openai.py.
    Row(
        rf"{_GPT}(\d|daybreak|rosalind)|(^|[/:])(o[134]\b|chat-latest|daybreak-)",
        family="gpt",
        context_window=1_050_000,
        max_output_tokens=128_000,
        native_output=True,
        native_output_with_tools=True,
        caching="automatic",
    ),
    Row(
        rf"{_GPT}5(\.[123]\b|\.4-(mini|nano)|\.6-cyber|(?![.\d]))|(^|/)chat-latest|daybreak-red", context_window=400_000
    ),
    Row(rf"{_GPT}(5(\.\d)?-chat|4o)", context_window=128_000, max_output_tokens=16_384),
    Row(rf"{_GPT}4\.1\b", context_window=1_047_576, max_output_tokens=32_768),
    Row(r"(^|[/:])o[134]\b", context_window=200_000, max_output_tokens=100_000),
    Row(r"(^|/)o1-mini", context_window=128_000, max_output_tokens=65_536, native_output=False, system_role="user"),
    # Structured outputs begin with gpt-4o-2024-08-06: the `openai` package, on `response_format`.
    Row(rf"{_GPT}(4(?![.\do])|4o-2024-05|3\.?5)", max_output_tokens=4096, native_output=False, caching="none"),
    Row(rf"{_GPT}4(?![.\do])", context_window=128_000),
    Row(rf"{_GPT}4(-0613|-0314)?$", context_window=8192),
    Row(rf"{_GPT}3\.?5", context_window=16_385),
    # Media: OpenAI's guide "Images and vision". Models without vision: litellm.
    Row(rf"{_GPT}\d|(^|[/:])o[134]\b", max_request_bytes=512_000_000, max_images=1500),
    Row(rf"{_GPT}(3\.?5|4(-0613|-1106-preview)?$)|(^|[/:])o3-mini", max_images=0),
    # Reasoning and sampling: pydantic-ai 2.85.0, profiles/openai.py. Stop sequences: the `openai` package, on `stop`.
    Row(rf"{_GPT}\d", max_stop_sequences=4),
    Row(
        rf"{_GPT}([5-9]|\d\d(?!-turbo))|{_O_SERIES}",
        sampling="never",
        reasons_by_default=True,
        reasoning_efforts=_LOW_TO_MAX,
        max_stop_sequences=0,
    ),
    Row(
        rf"{_GPT}(6-sol|6(\.\d)?-(luna|terra)|5\.6)",
        sampling="without-reasoning",
        reasoning_efforts=("none", *_LOW_TO_MAX),
    ),
    Row(rf"{_GPT}5\.[1-5]\b", sampling="without-reasoning", reasoning_efforts=("none", *_LOW_TO_HIGH, "xhigh")),
    Row(rf"{_GPT}5\.[1-4]\b", reasons_by_default=False),
    Row(rf"{_GPT}5(?![.\d])", reasoning_efforts=("minimal", *_LOW_TO_HIGH)),
    Row(rf"{_GPT}5\.[1-5]-pro", sampling="never", reasoning_efforts=("medium", "high", "xhigh")),
    Row(rf"{_GPT}5-pro", reasoning_efforts=("high",)),
    Row(rf"{_GPT}5\.[1-3]-chat", sampling="never", reasoning_efforts=("medium",)),
    Row(_O_SERIES, reasoning_efforts=_LOW_TO_HIGH),
    Row(rf"{_GPT}([34]|5-chat)", sampling="always", reasons_by_default=False, reasoning_efforts=()),
)
"""The `ModelRow`s for OpenAI's models, to put in a `ModelTable`."""

_MISTRAL = r"mistral|mixtral|ministral|magistral|codestral|devstral|pixtral|voxtral"

COMPATIBLE_MODELS = (
    # vLLM, llama.cpp and Ollama enforce an output schema from the first token, so the model cannot write a call.
    Row(native_output_with_tools=False),
    *CHAT_TEMPLATES,
    # Sizes and caching: litellm, for the ids of each maker's own API. A model whose output may fill the window has no
    # `max_output_tokens`. DeepSeek thinks by default, and rejects a forced tool while it does: pydantic-ai,
    # providers/deepseek.py.
    Row(r"deepseek", family="deepseek"),
    Row(
        r"deepseek-(v[4-9]|flash|pro|chat|reasoner)",
        context_window=1_000_000,
        max_output_tokens=393_216,
        forced_tool_choice=False,
        caching="automatic",
    ),
    Row(r"deepseek-reasoner", context_window=131_072, max_output_tokens=65_536),
    Row(r"deepseek-chat", context_window=131_072, max_output_tokens=8192, forced_tool_choice=True),
    Row(r"\bgrok-", family="grok", context_window=500_000, native_output_with_tools=True, caching="automatic"),
    Row(r"\bgrok-4\.(20|3)\b", context_window=1_000_000),
    Row(r"\bgrok-(code|build-0|4(-0709|-latest)?$)", context_window=256_000),
    Row(r"\bglm-\d", family="glm", context_window=1_000_000, max_output_tokens=128_000, caching="automatic"),
    Row(r"\bglm-(4\.[67]|5(\.1\b|(?![.\d]|-\d)))", context_window=200_000),
    Row(r"\bglm-4(\.5|(?![.\d]))", context_window=128_000, max_output_tokens=32_000, caching="none"),
    # Kimi takes no forced tool: pydantic-ai, providers/moonshotai.py.
    Row(r"\bkimi-|moonshot-v1", family="kimi", context_window=1_048_576, forced_tool_choice=False, caching="automatic"),
    Row(r"\bkimi-k2", context_window=262_144),
    # Kimi's chat template shows call ids, the model copies their form, and servers read the tool's name from the id.
    Row(r"\bkimi-", named_call_ids=True),
    Row(r"moonshot-v1", context_window=131_072, caching="none"),
    Row(r"moonshot-v1-32k", context_window=32_768),
    Row(r"moonshot-v1-8k", context_window=8192),
    Row(r"minimax-m\d", family="minimax", context_window=1_000_000, max_output_tokens=128_000, caching="automatic"),
    Row(r"minimax-m2", context_window=196_608),
    Row(r"\bgemini-", family="gemini", context_window=1_048_576, caching="automatic"),
    Row(r"\bgemini-", letter_first_names=True),  # `FunctionDeclaration` in google-genai
    Row(r"\bgemini-[23]\b", max_output_tokens=65_536),
    # Mistral's API and chat templates, and Gemma's templates, reject what these fields rule out.
    Row(_MISTRAL, family="mistral", short_call_ids=True, alternating_turns=True),
    Row(r"(^|/)mistral-large-(latest|[4-9]\b)", context_window=1_048_576, caching="automatic"),
    Row(r"(^|/)(mistral-(medium|small)|magistral-\w+|ministral-\d+b)-(latest|2512|26\d\d)$", context_window=262_144),
    Row(r"(^|/)mistral-(large-(3|2512)|medium(-3([.-]5)?)?)$", context_window=262_144),
    Row(r"(^|/)devstral-(\w+-)?latest", context_window=256_000),
    Row(r"(^|/)(codestral-(latest|2508)|pixtral-large|open-mistral-nemo)", context_window=128_000),
    Row(r"(^|/)voxtral-small", context_window=32_768),
    Row(r"gemma", family="gemma", alternating_turns=True),
    # Neither takes a forced tool: pydantic-ai, profiles/harmony.py and providers/meta.py.
    Row(r"gpt-oss", family="gpt-oss", forced_tool_choice=False),
    Row(r"\bmuse-", forced_tool_choice=False),
    # A call without its reasoning is rejected: litellm, llms/moonshot/chat/transformation.py and
    # litellm_core_utils/prompt_templates/factory.py; pydantic-ai, providers/deepseek.py.
    Row(
        r"^deepseek-(v[4-9]|flash|pro|reasoner)|^kimi-(k2[.-]([5-9]|thinking)|k[3-9])",
        required_reasoning="reasoning_content",
    ),
    Row(r"\bgemini-(?![12]\b)", required_reasoning="thought_signature"),
    Row(host=r"(^|\.)openrouter\.ai$", required_reasoning=None),  # OpenRouter uses `reasoning_details`.
    # Models that take only text: litellm. Others are learnt from one rejection.
    Row(r"deepseek-(chat|reasoner|coder|r1|v3|v4-pro)|gpt-oss|minimax-m2|moonshot-v1-\w+$", max_images=0),
    Row(r"\bglm-(4\.[567]|5(\.[12])?)(-(air|airx|x|code|flash))?$|\bglm-5\.3$", max_images=0),
    # Grok's reasoning models reject stop sequences: pydantic-ai 2.85.0, profiles/grok.py.
    Row(r"\bgrok-(?![23]\b|.*non-reasoning)", max_stop_sequences=0),
    # xAI's guide "Image understanding".
    Row(r"\bgrok-", image_types=("image/png", "image/jpeg"), max_image_bytes=20 * 2**20),
    # Servers. Only JSON mode and no schema: pydantic-ai, providers/{deepseek,zai,moonshotai}.py.
    Row(host=r"(^|\.)(deepseek\.com|z\.ai|bigmodel\.cn|moonshot\.(ai|cn))$", native_output=False),
    Row(host=r"(^|\.)moonshot\.(ai|cn)$", forced_tool_choice=False),
    # Mistral's API checks ids and order whichever model it serves.
    Row(host=r"(^|\.)mistral\.ai$", short_call_ids=True, alternating_turns=True),
    # Groq. Sizes and caching: litellm. Schemas: pydantic-ai, profiles/groq.py.
    Row(host=r"(^|\.)groq\.com$", context_window=131_072, native_output=False, caching="none"),
    Row(r"gpt-oss", host=r"(^|\.)groq\.com$", max_output_tokens=65_536, native_output=True, caching="automatic"),
    Row(r"qwen3\.[6-9]|muse-|llama-4|kimi-", host=r"(^|\.)groq\.com$", native_output=True),
    Row(r"minimax-m2", host=r"(^|\.)groq\.com$", context_window=196_608),
    # OpenRouter has the makers' ids after a slash. Qwen's only host there rejects a forced tool while the model
    # thinks: pydantic-ai, providers/openrouter.py.
    Row(r"qwen3\.8-flash", host=r"(^|\.)openrouter\.ai$", forced_tool_choice=False),
    # Self-hosted models, recognised by a size or a quantisation in the id, or by the ports of vLLM, Ollama and LM
    # Studio. The window is then a setting of the server, and is learnt from a rejection.
    Row(
        r":(\d+(\.\d+)?b|latest)\b|gguf|\bmlx\b|\bawq\b|glm-4-9b",
        context_window=None,
        max_output_tokens=None,
        caching="none",
    ),
    Row(host=r":(8000|11434|1234)$", context_window=None, max_output_tokens=None, caching="none"),
    Row(r":(\d+(\.\d+)?b|latest)\b|gguf|\bmlx\b|\bawq\b", self_hosted=True),
    Row(host=r"^(localhost|127\.0\.0\.1):(8000|8080)$", self_hosted=True),
    # Ollama and LM Studio drop the messages that do not fit their window, and answer all the same.
    Row(r":(\d+(\.\d+)?b|latest)\b", cuts_long_input=True),
    Row(host=r":(11434|1234)$", self_hosted=True, cuts_long_input=True),
    # Schemas. Each dialect has its source in adk_core/schemas/dialects.py. Ollama's ids have a tag after a colon.
    Row(r"llama|qwen|\bglm-|gpt-oss", schema_dialect="inlined"),
    Row(r"\bgrok-", schema_dialect="xai"),
    Row(r"\bgemini-", schema_dialect="gemini"),
    Row(r"\bkimi-|moonshot-v1", schema_dialect="moonshot"),
    Row(host=r"(^|\.)(moonshot\.(ai|cn)|kimi\.com)$", schema_dialect="moonshot"),
    Row(r":(\d+(\.\d+)?b|latest)\b|gguf", schema_dialect="grammar"),
    Row(host=r":(11434|1234)$", schema_dialect="grammar"),
)
"""The `ModelRow`s for DeepSeek, Grok, GLM, Kimi, MiniMax, Mistral, Gemini, Gemma and gpt-oss, and for the rules of
hosts such as Groq and OpenRouter. They include `CHAT_TEMPLATES`."""
