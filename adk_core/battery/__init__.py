"""The toolkit: the public names with which a battery or another plugin is written.

The bundled plugins use nothing of the core but these names and those of `adk_core`. A rule of one vendor does not
belong here.
"""

from adk_core._util.aliases import alias
from adk_core._util.charsets import decode_text
from adk_core._util.jsonio import copy_json, json_text
from adk_core._util.jsonio import decode as parse_json
from adk_core._util.private_files import open_private
from adk_core._util.protected_paths import protect_path, protected_paths
from adk_core._util.validation import Range
from adk_core.conversation.citation import shift_citations
from adk_core.conversation.media import sanitize_mime_type
from adk_core.conversation.trust import floor_trust_tier
from adk_core.conversation.turns import in_call_order
from adk_core.dispatch.call_block import model_calls_are_blocked
from adk_core.dispatch.differences import is_same_json
from adk_core.errors import ReasoningRefusedError
from adk_core.importers.importer import Importer
from adk_core.importers.place import Place
from adk_core.limits import JSON_DEPTH
from adk_core.media.descriptions import sanitize_filename
from adk_core.media.image_headers import COMMON_IMAGE_TYPES
from adk_core.models.catalog import CLAUDE_MODELS, COMPATIBLE_MODELS, OPENAI_MODELS
from adk_core.models.chat_templates import CHAT_TEMPLATES
from adk_core.models.table import ModelRow, ModelTable
from adk_core.redaction.exception_text import redact, redacted_error
from adk_core.redaction.secret_settings import secrets_in
from adk_core.redaction.stored_text import SecretFinder
from adk_core.render.as_text import arguments_as_text, result_as_text, visible_text
from adk_core.render.assemble import Assembly, assemble, finish_request, options_that_are_set
from adk_core.render.cache import conversation_cache
from adk_core.render.default_output_limit import default_output_limit
from adk_core.render.facts import ClearedResults, cleared_results, record_cleared_results
from adk_core.render.history import RenderedReply
from adk_core.render.late_tools import can_add_tools
from adk_core.render.media_blocks import base64_data, data_url, document_text, fitted_media
from adk_core.render.message_content import message_content, result_content
from adk_core.render.output_format import (
    answer_tool_name,
    sanitized_output_schema,
    strict_output_schema,
    wants_native_output,
)
from adk_core.render.portable_options import drop_option, hosted_tools, merge_fields, portable_fields
from adk_core.render.prompt.escape import neutralise_special_tokens, neutralise_tags
from adk_core.render.prompt.thoughts import canonical_fingerprint, is_peer
from adk_core.render.reasoning import payload_item, replayable_thought, unbind_thought
from adk_core.render.tool_declarations import (
    ToolChoice,
    ToolDeclaration,
    declare_tools,
    wire_tool_name,
)
from adk_core.render.tool_schemas import rewrite_schema, strict_mode_obstacle
from adk_core.render.turn_shape import FILLER, TurnShape
from adk_core.replies.citations import read_citations
from adk_core.replies.generated_ids import generate_id
from adk_core.replies.generation import usage_number
from adk_core.replies.prepared import PreparedResponse, PreparedSlotMachine
from adk_core.replies.repeats import Echo, distinct_calls, distinct_items, restates_text, streamed_arguments
from adk_core.replies.stop_reasons import read_stop_reason, usage_charge
from adk_core.schemas import resolve as resolve_reference
from adk_core.tools.answers import read_answer
from adk_core.tools.define import result_schema
from adk_core.tools.effective_arguments import effective_arguments
from adk_core.tools.untrusted_input import follows_untrusted, note_untrusted
from adk_core.tools.validate import schema_checker
from adk_core.transport.attempt_charges import with_charges
from adk_core.transport.decoders import JsonLinesDecoder, SseDecoder, check_event_size, parse_event
from adk_core.transport.embedding_request import send_embedding_request
from adk_core.transport.endpoints import (
    api_key,
    base_url,
    header_from_environment,
    http_request,
    is_own_address,
    profile_address,
)
from adk_core.transport.provider_errors import provider_error
from adk_core.transport.request_secrets import secrets_in_options
from adk_core.transport.retry import is_body_stable
from adk_core.transport.usage_estimates import estimate_input_tokens
from adk_core.values.options import PORTABLE_OPTIONS
from adk_core.values.wire import Battery
from adk_core.window.available_tokens import available_tokens

__all__ = [
    "CHAT_TEMPLATES",
    "CLAUDE_MODELS",
    "COMMON_IMAGE_TYPES",
    "COMPATIBLE_MODELS",
    "FILLER",
    "JSON_DEPTH",
    "OPENAI_MODELS",
    "PORTABLE_OPTIONS",
    "Assembly",
    "Battery",
    "ClearedResults",
    "Echo",
    "Importer",
    "JsonLinesDecoder",
    "ModelRow",
    "ModelTable",
    "Place",
    "PreparedResponse",
    "PreparedSlotMachine",
    "Range",
    "ReasoningRefusedError",
    "RenderedReply",
    "SecretFinder",
    "SseDecoder",
    "ToolChoice",
    "ToolDeclaration",
    "TurnShape",
    "alias",
    "answer_tool_name",
    "api_key",
    "arguments_as_text",
    "assemble",
    "available_tokens",
    "base64_data",
    "base_url",
    "can_add_tools",
    "canonical_fingerprint",
    "check_event_size",
    "cleared_results",
    "conversation_cache",
    "copy_json",
    "data_url",
    "declare_tools",
    "decode_text",
    "default_output_limit",
    "distinct_calls",
    "distinct_items",
    "document_text",
    "drop_option",
    "effective_arguments",
    "estimate_input_tokens",
    "finish_request",
    "fitted_media",
    "floor_trust_tier",
    "follows_untrusted",
    "generate_id",
    "header_from_environment",
    "hosted_tools",
    "http_request",
    "in_call_order",
    "is_body_stable",
    "is_own_address",
    "is_peer",
    "is_same_json",
    "json_text",
    "merge_fields",
    "message_content",
    "model_calls_are_blocked",
    "neutralise_special_tokens",
    "neutralise_tags",
    "note_untrusted",
    "open_private",
    "options_that_are_set",
    "parse_event",
    "parse_json",
    "payload_item",
    "portable_fields",
    "profile_address",
    "protect_path",
    "protected_paths",
    "provider_error",
    "read_answer",
    "read_citations",
    "read_stop_reason",
    "record_cleared_results",
    "redact",
    "redacted_error",
    "replayable_thought",
    "resolve_reference",
    "restates_text",
    "result_as_text",
    "result_content",
    "result_schema",
    "rewrite_schema",
    "sanitize_filename",
    "sanitize_mime_type",
    "sanitized_output_schema",
    "schema_checker",
    "secrets_in",
    "secrets_in_options",
    "send_embedding_request",
    "shift_citations",
    "streamed_arguments",
    "strict_mode_obstacle",
    "strict_output_schema",
    "unbind_thought",
    "usage_charge",
    "usage_number",
    "visible_text",
    "wants_native_output",
    "wire_tool_name",
    "with_charges",
]
