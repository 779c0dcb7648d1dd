"""The tables of a PostgreSQL store, and the SQL functions that change them.

- `adk_version` has the schema's version.
- `conversations` has each id in UTF-8, its SHA-256 as `key`, and its first 512 bytes as `head`, which is indexed for
  listing. Version 2 adds `saved`, the time of the last save.
- `records` has one row for each save. `convert_from(record, 'UTF8')` is its JSON, which the core's `codec.py` defines.
- `claims` has the runs in progress, each with a token and an expiry.
- `artifacts` and `artifact_chunks` have artifacts, and media under the id `sha256:HASH`, in pieces of 1 MiB.
- `artifact_uses` says which conversations refer to which artifacts and media. An old artifact with no row here was kept
  out of its conversation by a crash, and may be deleted.

The functions and the upgrade keep these rules:

- Every function that claims, extends or deletes a conversation first locks its key until the end of the statement. A
  write is therefore either counted by the next claimant or rejected.
- Every function is safe to call again with the same arguments, in case the client never got the answer.
- Only the server's clock is read.
- A schema that belongs to another application, or has an unknown version, is left unchanged.
"""

import asyncpg

from adk_core import StoreError
from adk_plugins._postgres.settings import Settings

VERSION = 2
HEAD_BYTES = 512  # An index entry has a size limit and an id has none, so only its start is indexed.
OWNER = "substr(head, 1, position('/'::bytea IN head))"  # an id up to and including its first slash

_ALREADY_EXISTS_ERRORS = (
    asyncpg.DuplicateObjectError,
    asyncpg.DuplicateSchemaError,
    asyncpg.DuplicateTableError,
    asyncpg.UniqueViolationError,
)

# Ids and records are bytea: text can hold no NUL, and sorts and converts as the database's locale says.
_VERSION_1 = """
CREATE TABLE adk_version (version integer NOT NULL);
INSERT INTO adk_version VALUES (1);

CREATE TABLE conversations (key bytea PRIMARY KEY, head bytea NOT NULL, id bytea NOT NULL);
CREATE INDEX ON conversations (head);
CREATE TABLE records (
    conversation bytea, position bigint, write uuid NOT NULL, record bytea NOT NULL,
    PRIMARY KEY (conversation, position)
);
CREATE TABLE claims (conversation bytea PRIMARY KEY, token uuid NOT NULL, expires timestamptz NOT NULL)
    WITH (fillfactor = 50);
CREATE TABLE artifacts (id text PRIMARY KEY, write uuid NOT NULL, created timestamptz NOT NULL DEFAULT now());
CREATE TABLE artifact_chunks (
    artifact text REFERENCES artifacts ON DELETE CASCADE, position integer, data bytea NOT NULL,
    PRIMARY KEY (artifact, position)
);
CREATE TABLE artifact_uses (conversation bytea, artifact text, PRIMARY KEY (conversation, artifact));
CREATE INDEX ON artifact_uses (artifact);

CREATE FUNCTION lock_conversation(_key bytea) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(('x' || encode(substr(_key, 1, 8), 'hex'))::bit(64)::bigint);
END $$;

CREATE FUNCTION count_records(_key bytea) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce((SELECT position + 1 FROM records WHERE conversation = _key ORDER BY position DESC LIMIT 1), 0);
END $$;

-- Gives the number of records, or NULL if another has the claim. It does not wait for the disk: the first write under
-- the claim does that for both, and if a crash loses the claim before then, that write is refused.
CREATE FUNCTION take_claim(_key bytea, _token uuid, _lease float8) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    PERFORM lock_conversation(_key);
    INSERT INTO claims VALUES (_key, _token, clock_timestamp() + make_interval(secs => _lease))
        ON CONFLICT (conversation) DO UPDATE SET token = _token, expires = excluded.expires
        WHERE claims.token = _token OR claims.expires < clock_timestamp();
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    RETURN count_records(_key);
END $$;

CREATE FUNCTION renew_claims(_keys bytea[], _tokens uuid[], _lease float8) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    UPDATE claims SET expires = clock_timestamp() + make_interval(secs => _lease)
        FROM unnest(_keys, _tokens) AS held (key, token) WHERE conversation = held.key AND claims.token = held.token;
END $$;

CREATE FUNCTION end_claim(_key bytea, _token uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    DELETE FROM claims WHERE conversation = _key AND token = _token;
END $$;

CREATE FUNCTION delete_conversation(_key bytea, _token uuid) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _artifacts text[];
BEGIN
    PERFORM lock_conversation(_key);
    IF NOT EXISTS (SELECT FROM claims WHERE conversation = _key AND token = _token) THEN
        RETURN 'lost';
    END IF;
    _artifacts := ARRAY(SELECT artifact FROM artifact_uses WHERE conversation = _key);
    -- Without this lock, the last two users of an artifact could each leave it to the other.
    PERFORM FROM artifacts WHERE id = ANY (_artifacts) ORDER BY id FOR UPDATE;
    DELETE FROM artifact_uses WHERE conversation = _key;
    DELETE FROM artifacts
        WHERE id = ANY (_artifacts) AND NOT EXISTS (SELECT FROM artifact_uses WHERE artifact = artifacts.id);
    DELETE FROM records WHERE conversation = _key;
    DELETE FROM conversations WHERE key = _key;
    RETURN 'done';
END $$;
"""

# A new schema is made by upgrading, too. Workers that are still running with version 1 can go on writing.
_ADDED_IN_VERSION_2 = f"""
ALTER TABLE conversations ADD saved timestamptz;
CREATE INDEX ON conversations (({OWNER}), saved);
UPDATE adk_version SET version = 2;

-- A claim that has run out is still good until another takes it. _token is NULL for a writer that took none.
CREATE OR REPLACE FUNCTION append_record(
    _key bytea, _token uuid, _id bytea, _position bigint, _write uuid, _record bytea, _artifacts text[]
) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM lock_conversation(_key);
    IF count_records(_key) <> _position THEN
        PERFORM FROM records WHERE conversation = _key AND position = _position AND write = _write;
        RETURN CASE WHEN FOUND THEN 'done' ELSE 'changed' END;
    END IF;
    IF _token IS NOT NULL AND NOT EXISTS (SELECT FROM claims WHERE conversation = _key AND token = _token) THEN
        RETURN 'lost';
    END IF;
    IF _position = 0 THEN
        INSERT INTO conversations VALUES (_key, substr(_id, 1, {HEAD_BYTES}), _id, clock_timestamp());
    ELSE
        UPDATE conversations SET saved = clock_timestamp() WHERE key = _key;
    END IF;
    INSERT INTO records VALUES (_key, _position, _write, _record);
    IF cardinality(_artifacts) > 0 THEN
        PERFORM FROM artifacts WHERE id = ANY (_artifacts) ORDER BY id FOR KEY SHARE;
        INSERT INTO artifact_uses SELECT _key, unnest(_artifacts) ON CONFLICT DO NOTHING;
    END IF;
    RETURN 'done';
END $$;

-- Returns the time of the conversation's last entry, or 1970 if it has none.
CREATE FUNCTION last_entry_time(_key bytea) RETURNS timestamptz LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce((
        SELECT substring(encode(record, 'escape') FROM '.*"created_at":"([0-9][^"]*)"')::timestamptz FROM records
        WHERE conversation = _key AND position('"created_at":"'::bytea IN record) > 0 ORDER BY position DESC LIMIT 1
    ), 'epoch');
EXCEPTION WHEN data_exception THEN
    RETURN 'epoch';
END $$;

-- Sets the time of conversations from version 1. Doing all of them in the upgrade could outlast its timeout.
CREATE FUNCTION fill_in_times(_keys bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE conversations SET saved = last_entry_time(key) WHERE key = ANY (_keys) AND saved IS NULL;
END $$;
"""

_READ_COMMITTED = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
_TABLES = """
SELECT relname FROM pg_namespace LEFT JOIN pg_class ON relnamespace = pg_namespace.oid AND relkind = 'r'
WHERE nspname = $1
"""


async def prepare(connection: "asyncpg.pool.PoolConnectionProxy[asyncpg.Record]", settings: Settings) -> None:
    """Create or upgrade the schema. Raise `StoreError` if it is foreign or has an unknown version."""
    rows = await connection.fetch(_TABLES, settings.schema)
    tables = {name for (name,) in rows if name is not None}
    if not tables:
        # IF NOT EXISTS would need the right to create schemas even when an administrator has made this one.
        creation = "" if rows else f'CREATE SCHEMA "{settings.schema}";'
        creation += f'SET LOCAL search_path = "{settings.schema}", pg_temp;'
        # One message is one transaction, so a worker that stalls holds no lock. If several workers race, the
        # server makes all but one of them wait at the first statement, and then fail.
        try:
            await connection.execute(_READ_COMMITTED + creation + _VERSION_1 + _ADDED_IN_VERSION_2)
        except _ALREADY_EXISTS_ERRORS:
            if ("adk_version",) not in map(tuple, await connection.fetch(_TABLES, settings.schema)):
                raise
    elif "adk_version" not in tables:
        raise StoreError(f"The schema of {settings.name} has another application's tables, and was left as it is.")
    version = await connection.fetchval(f'SELECT version FROM "{settings.schema}".adk_version')
    if version == 1:
        await _upgrade(connection, settings)
    elif version != VERSION:
        raise StoreError(
            f"{settings.name} has schema version {version}, and this adk-core reads versions 1 to {VERSION}. "
            "It was left as it is: a newer version needs a newer adk-core."
        )


async def _upgrade(connection: "asyncpg.pool.PoolConnectionProxy[asyncpg.Record]", settings: Settings) -> None:
    """Upgrade version 1 in one transaction. If several workers race, all but one find that the column exists."""
    try:
        search_path = f'SET LOCAL search_path = "{settings.schema}", pg_temp;'
        await connection.execute(_READ_COMMITTED + search_path + _ADDED_IN_VERSION_2)
    except asyncpg.DuplicateColumnError:
        if await connection.fetchval(f'SELECT version FROM "{settings.schema}".adk_version') != VERSION:
            raise
    except asyncpg.InsufficientPrivilegeError:
        raise StoreError(
            f"{settings.name} has schema version 1, and only the owner of its tables can upgrade it. "
            "Open the store once as that user."
        ) from None
