"""The relay's SQL statements, for both dialects.

While a key has a held row, only its failed row is retried. An operator can therefore update or
delete a failed row at any time: the key stays held until the relay releases it.
"""

import time
from typing import Any, NamedTuple

from sidecar.errors import SetupError
from sidecar.outbox.database import Database
from sidecar.outbox.schema import SCHEMA_VERSION

MAX_ROW_BYTES = 16 * 2**20
"""The payload of a larger row is never loaded, which bounds the relay's memory."""
_MAX_TYPE_COUNT = 1000
_MAX_RETRY_DELAY_S = 60

_LEASE_COLUMNS = "coalesce(holder, ''), coalesce(cast(lease_until as text), '')"
_IS_HOLDER = "(select holder from sidecar_outbox_state) = :holder"
"""Fences each change of `held`, which would break the key order of a later lease holder."""


class RowSummary(NamedTuple):
    """The columns that row selection needs."""

    id: int
    key: str | None
    size_bytes: int


class Row(NamedTuple):
    id: int
    key: str | None
    size_bytes: int
    type: str
    topic: str | None
    value: bytes | None
    headers: str | None
    event_id: str
    created_at: str
    attempts: int


class TableSnapshot(NamedTuple):
    """The rows that were waiting at one point in time. The fields are also SQL parameters."""

    first_id: int = 1
    last_id: int = 0
    mvcc_snapshot: str = ""
    """Excludes rows in the ID range that committed later."""


class LeaseRecord(NamedTuple):
    """The lease columns as text, with an empty string for null."""

    holder: str
    lease_until: str


class RowCounts(NamedTuple):
    waiting_count: int
    failed_count: int
    held_count: int
    """Rows behind a failed row of their key."""
    oldest_age_s: float | None
    """The age of the first waiting row at `counted_at`, by the database's clock."""
    counted_at: float
    releasable_keys: list[str | None]
    """Held keys that no longer have a failed row."""


class OutboxTable:
    """Methods that take `ids` and `held` address rows by the primary key, which is (held, id).

    A statement is prepared if every poll runs it and only one index can serve it.
    """

    def __init__(self, database: Database) -> None:
        self.database = database

    def verify_schema(self) -> None:
        """Raise SetupError for a wrong version or a missing privilege, before any row is published."""
        versions = [version for (version,) in self._run_statement("select version from sidecar_outbox_state")]
        if versions != [SCHEMA_VERSION]:
            raise SetupError(
                f"The outbox of SIDECAR_OUTBOX_URL has the schema versions {versions}, but this relay "
                f"requires {SCHEMA_VERSION}. Run the release whose `sidecar outbox schema` created it."
            )
        self._run_statement("delete from sidecar_outbox where false")
        self._run_statement("update sidecar_outbox set held = held where false")
        self._run_statement("update sidecar_outbox_state set holder = holder where false")

    def read_lease(self) -> LeaseRecord:
        [record] = self._run_statement(f"select {_LEASE_COLUMNS} from sidecar_outbox_state")
        return LeaseRecord._make(record)

    def acquire_lease(self, holder: str, duration_s: float, expected: LeaseRecord) -> bool:
        """Compare and swap: return False if the stored lease is no longer `expected`."""
        return self._write_lease(
            f"({_LEASE_COLUMNS}) = (:expected_holder, :expected_until)",
            holder=holder,
            delay_s=duration_s,
            expected_holder=expected.holder,
            expected_until=expected.lease_until,
        )

    def renew_lease(self, holder: str, duration_s: float) -> bool:
        return self._write_lease("holder = :holder", holder=holder, delay_s=duration_s)

    def release_lease(self, holder: str) -> None:
        self._run_statement(
            "update sidecar_outbox_state set holder = null where holder = :holder", holder=holder
        )

    def take_snapshot(self) -> TableSnapshot:
        end_id = "(select id from sidecar_outbox where held = false order by id {} limit 1)"
        [(first_id, last_id, mvcc_snapshot)] = self._run_statement(
            f"select {end_id.format('asc')}, {end_id.format('desc')}, {{current_snapshot}}",
            prepare=True,
        )
        return TableSnapshot() if first_id is None else TableSnapshot(first_id, last_id, mvcc_snapshot)

    def list_waiting_types(self) -> list[str]:
        """A loose index scan: one index lookup per type, independent of the row count."""
        next_type = "(select type from sidecar_outbox where not held {} order by type limit 1)"
        rows = self._run_statement(
            f"""with recursive types (type) as (
                    select {next_type.format("")} union all
                    select {next_type.format("and type > types.type")} from types where type is not null)
                select type from types where type is not null limit {_MAX_TYPE_COUNT}"""
        )
        return [record_type for (record_type,) in rows]

    def find_oldest(self, snapshot: TableSnapshot, max_count: int) -> list[RowSummary]:
        source = """sidecar_outbox where held = false and id between :first_id and :last_id
                    and {is_in_snapshot} order by id limit :max_count"""
        return self._select_summaries(source, prepare=True, max_count=max_count, **snapshot._asdict())

    def find_oldest_of_type(
        self, record_type: str, snapshot: TableSnapshot, max_count: int
    ) -> list[RowSummary]:
        # With `type = :type` the planner could scan all rows in ID order to find a rare type.
        source = """sidecar_outbox where not held and (type, id) >= (:type, :first_id) and type <= :type
                    and {is_in_snapshot} order by type, id limit :max_count"""
        rows = self._select_summaries(source, type=record_type, max_count=max_count, **snapshot._asdict())
        return [row for row in rows if row.id <= snapshot.last_id]

    def find_oldest_per_key(
        self, keys: list[str], snapshot: TableSnapshot, max_count: int
    ) -> list[RowSummary]:
        """Return up to `max_count` rows for each of `keys`, unsorted."""
        source = self.database.sql_fragments["oldest_rows_per_key"]
        return self._select_summaries(source, keys=keys, max_count=max_count, **snapshot._asdict())

    def find_due_retries(self, max_count: int) -> list[RowSummary]:
        """Skips a row that an operator's open transaction has locked, since updating it would block."""
        source = """sidecar_outbox where error is not null and {}
                    order by retry_at limit :max_count {{skip_locked}}"""
        if rows := self._select_summaries(source.format("retry_at <= {now}"), max_count=max_count):
            return rows
        # A `retry_at` beyond the maximum delay was computed while the database's clock was ahead.
        return self._select_summaries(
            source.format("retry_at > {now_plus_delay}"), max_count=max_count, delay_s=_MAX_RETRY_DELAY_S
        )

    def load_rows(self, ids: list[int], held: bool) -> list[Row]:
        """Return the rows that still exist, in the order of `ids`."""
        if_within_limit = f"case when {{size_bytes}} <= {MAX_ROW_BYTES} then"
        rows = self._run_statement(
            f"""select id, key, {{size_bytes}},
                       {if_within_limit} type else '' end, {if_within_limit} cast(topic as text) end,
                       {if_within_limit} {{value}} end, {if_within_limit} cast(headers as text) end,
                       cast(event_id as text), {{created_at}}, attempts
                from sidecar_outbox where held = :held and id in :ids""",
            prepare=True,
            ids=ids,
            held=held,
        )
        rows_by_id = {row[0]: Row._make(row) for row in rows}
        return [rows_by_id[row_id] for row_id in ids if row_id in rows_by_id]

    def delete_rows(self, ids: list[int], held: bool) -> None:
        source = "sidecar_outbox where held = :held and id in :ids"
        deleted_count = len(
            self._run_statement(f"delete from {source} returning 1", prepare=True, ids=ids, held=held)
        )
        if deleted_count < len(ids) and self._run_statement(f"select 1 from {source}", ids=ids, held=held):
            raise SetupError(
                "DELETE left published rows in sidecar_outbox, so they would be published repeatedly. "
                "Check the table's row-level security policies and triggers."
            )

    def mark_failed(self, ids: list[int], held: bool, error: str, attempts: int, holder: str) -> None:
        """Store `error`, and schedule the next attempt with exponential backoff."""
        self._run_statement(
            f"""update sidecar_outbox set held = true, error = :error, attempts = :attempts,
                retry_at = {{now_plus_delay}} where held = :held and id in :ids and {_IS_HOLDER}""",
            ids=ids,
            held=held,
            error=error,
            attempts=attempts,
            holder=holder,
            delay_s=min(_MAX_RETRY_DELAY_S, 2 ** min(attempts - 1, 16)),
        )

    def has_held_rows(self) -> bool:
        return bool(self._run_statement("select 1 from sidecar_outbox where held limit 1"))

    def find_held_keys(self, keys: list[str]) -> set[str]:
        rows = self._run_statement(
            "select distinct key from sidecar_outbox where held and key in :keys", keys=keys
        )
        return {key for (key,) in rows}

    def hold_rows(self, ids: list[int], holder: str) -> None:
        update = f"update sidecar_outbox set held = true where held = false and id in :ids and {_IS_HOLDER}"
        self._run_statement(update, ids=ids, holder=holder)

    def release_keys(self, keys: list[str | None], holder: str) -> None:
        update = f"""update sidecar_outbox set held = false, attempts = 0, retry_at = null
                     where held and error is null and {_IS_HOLDER}"""
        non_null_keys = [key for key in keys if key is not None]
        self._run_statement(f"{update} and key in :keys", keys=non_null_keys, holder=holder)
        if None in keys:
            self._run_statement(f"{update} and key is null", holder=holder)

    def count_rows(self) -> RowCounts:
        """Scans the whole table."""
        [(waiting_count, failed_count, failed_or_held_count, oldest_age_s)] = self._run_statement(
            """select (select count(*) from sidecar_outbox where held = false), count(error), count(*),
                      (select {age_s} from sidecar_outbox where held = false order by id limit 1)
               from sidecar_outbox where held"""
        )
        key_rows = self._run_statement(
            """select key from sidecar_outbox where held group by key
               having count(error) = 0 or (key is null and count(error) < count(*)) limit 10000"""
        )
        return RowCounts(
            waiting_count=waiting_count,
            failed_count=failed_count,
            held_count=failed_or_held_count - failed_count,
            oldest_age_s=oldest_age_s,
            counted_at=time.monotonic(),
            releasable_keys=[key for (key,) in key_rows],
        )

    def _write_lease(self, condition: str, **parameters: object) -> bool:
        update = "update sidecar_outbox_state set holder = :holder, lease_until = {now_plus_delay}"
        return bool(self._run_statement(f"{update} where {condition} returning 1", **parameters))

    def _select_summaries(self, source: str, **parameters: object) -> list[RowSummary]:
        rows = self._run_statement(f"select id, key, {{size_bytes}} from {source}", **parameters)
        return list(map(RowSummary._make, rows))

    def _run_statement(self, statement: str, **parameters: Any) -> list[Any]:
        return self.database.execute(statement.format_map(self.database.sql_fragments), **parameters)
