"""The sizes past which input is refused. `docs/limits.md` lists them for users."""

MIB = 2**20

STREAM_EVENT_BYTES = 64 * MIB
STREAM_BYTES = 1024 * MIB
RESPONSE_BYTES = 128 * MIB
STORED_CONVERSATION_BYTES = 512 * MIB
JSON_DEPTH = 128
SCHEMA_NODES = 50_000
