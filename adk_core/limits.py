"""The limits on the size of input and on the time spent processing it. `docs/limits.md` lists them for users."""

MIB = 2**20

STREAM_EVENT_BYTES = 64 * MIB  # for one line, event or frame
STREAM_BYTES = 256 * MIB
RESPONSE_BYTES = 128 * MIB  # for an unstreamed reply, after decompression
STORED_CONVERSATION_BYTES = 512 * MIB
STORE_LOCK_SECONDS = 30.0
STORE_LOCK_SECONDS_AFTER_CANCEL = 0.5  # long enough to outwait an ordinary write, so a finished result is saved
JSON_DEPTH = 128
"""The limit on how deeply JSON may be nested."""
IMAGE_PIXELS = 80_000_000  # for an image that must be decoded, which takes four bytes a pixel
SCHEMA_NODES = 50_000  # the subschemas after inlining, and the `$ref`s that one validation of small input may follow
SCHEMA_BYTES = 16 * MIB

CHECK_SECONDS = 2.0
CHECK_SECONDS_PER_MIB = 10.0
PATTERN_SECONDS = 0.25
PATTERN_SECONDS_PER_MIB = 0.25
SCHEMA_PATTERN_NODES = 100_000  # for one pattern, with its repeats written out
RESULT_CHARACTERS = 128 * MIB  # Each value counts 8, beside its text.
RESULT_ITEMS = 1_000_000
TOOL_THREADS = 64
TOOL_CLEAN_UP_SECONDS = 2.0

VOCABULARY_SECONDS = 30.0

CHILD_DEPTH = 32
AGENT_FILE_BYTES = MIB
BATCH_JSON_CHARACTERS = 64 * MIB  # for one line of a batch's input, or for all of it if it is an array
BATCH_ROWS = 1_000_000  # A key for each row is in memory while the input is validated.
NOTICE_CHARACTERS = 16_000

BYTES_DECODED_ON_LOOP = 128 * 1024  # More than this of a store's records is decoded in a thread.
ENTRIES_LOADED_ON_LOOP = 10_000
