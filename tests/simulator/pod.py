"""The production engine, with simulated I/O instead of the runtime's threads and sockets."""

from math import inf
from random import Random

from sidecar.core.engine import Engine
from sidecar.core.model.commands import Batch
from sidecar.core.model.topic_names import get_inbox_partition
from sidecar.kafka.copy_headers import build_copy_headers
from tests.simulator.record_states import check_record_states
from tests.simulator.scenario import GROUP

SESSION_TIMEOUT_S = 3.0
COMMIT_INTERVAL_S = 0.5


class Pod:
    def __init__(self, simulation, policy, index):
        self.simulation, self.broker, self.random = simulation, simulation.broker, simulation.random
        self.index = index
        self.engine = Engine(
            policy, Random(self.random.random()), SESSION_TIMEOUT_S * 0.8, simulation.wall_offset_s
        )
        self.partitions = set()
        self.is_alive = True
        self.suspended_until = -inf
        self.session = object()
        """Replaced when the group expels the pod, which learns of that only later."""
        self.known_session = self.session
        self._suspended_at = self._timer_at = inf
        self._deferred_calls = []
        self._cursor_offsets = {}
        self._waiting_cursors = {}
        self._last_write_times = {}
        self._committing_tiers = set()
        self._revocations = {}
        self.call_later(0, self._run_periodic_tasks)

    @property
    def snapshot(self):
        return self.engine.build_snapshot(self.simulation.now)

    @property
    def internal_cursors(self):
        """Other pods write to the inbox too, so it is excluded."""
        cursors = [cursor for cursor in self._cursor_offsets if cursor.tier is None]
        return [cursor for cursor in cursors if cursor.partition != get_inbox_partition(GROUP)]

    @property
    def suspended_since(self):
        return self._suspended_at if self.simulation.now < self.suspended_until + COMMIT_INTERVAL_S else inf

    def call_later(self, delay_s, function, *arguments):
        """Deliver an event to this process. It waits while the process is suspended."""
        self.simulation.call_later(delay_s, self._handle_event, function, arguments)

    def suspend(self, duration_s):
        # A pod that is suspended again before it could commit counts as suspended throughout.
        self._suspended_at = min(self.suspended_since, self.simulation.now)
        self.suspended_until = self.simulation.now + duration_s
        self.call_later(duration_s, lambda: None)

    def assign_partition(self, partition, tier):
        recovery = self.broker.read_recovery_input(partition)
        if self.engine.assign_partition(tier, recovery, self.simulation.now).is_assigned:
            self.partitions.add(partition)
            self._commit_progress()
        else:
            self.call_later(COMMIT_INTERVAL_S, self.assign_partition, partition, tier)

    def revoke_partition(self, partition, on_revoked):
        self.engine.begin_revocation([partition])
        self._revocations[partition] = on_revoked

    def handle_expulsion(self):
        self.engine.remove_partitions(self.partitions)
        self.partitions, self._revocations, self.known_session = set(), {}, self.session

    def on_log_appended(self, partition):
        if cursor := self._waiting_cursors.pop(partition, None):
            self.call_later(self.simulation.get_latency_s(), self._fetch_records, cursor)

    def _handle_event(self, function, arguments):
        if not self.is_alive:
            return
        if self.simulation.now < self.suspended_until:
            self._deferred_calls.append((function, arguments))
            return
        while self._deferred_calls:
            deferred_function, deferred_arguments = self._deferred_calls.pop(0)
            deferred_function(*deferred_arguments)
            self._run_step()
        function(*arguments)
        self._run_step()

    def _run_step(self):
        engine, simulation, now = self.engine, self.simulation, self.simulation.now
        engine.update_wall_clock(now + simulation.wall_offset_s, now)
        cache = engine._registry.copy_cache
        has_cached_copies = cache.size_bytes > 0
        commands = engine.run_step(now)
        if has_cached_copies:  # The step may have buffered some, and has evicted those that do not fit.
            simulation.record_memory_use(engine._budget.buffered_bytes + cache.size_bytes)
        for index, requests in commands.sends:
            for request in requests:
                simulation.operator.check_request(engine.policy.routes[index].name, request)
                delay_s, result = simulation.app.handle_request(
                    self, engine.policy.routes[index].name, request
                )
                self.call_later(delay_s, self._handle_result, index, request, result)
        for cursor, offset in commands.fetches:
            if offset is None:
                del self._cursor_offsets[cursor]
            else:
                self._cursor_offsets[cursor] = offset
                self.call_later(simulation.get_latency_s(), self._fetch_records, cursor)
        for copy in commands.copies:
            self._publish_copy(copy)
        for check in commands.truncation_checks:
            self.call_later(0, self._check_truncation, check)
        if commands.wake_at < self._timer_at:
            self._timer_at = commands.wake_at
            self.call_later(commands.wake_at - now + 1e-6, self._on_timer, commands.wake_at)
        if self._revocations:
            self._continue_revocations()

    def _on_timer(self, timer_at):
        if timer_at == self._timer_at:
            self._timer_at = inf

    def _handle_result(self, route_index, request, result):
        self.engine.handle_results(route_index, [(request, result)], self.simulation.now)

    def _fetch_records(self, cursor):
        if (offset := self._cursor_offsets.get(cursor)) is None:
            return
        simulation, partition = self.simulation, cursor.partition
        count = self.random.randint(1, simulation.scenario.fetch_record_count)
        records, stop = self.broker.fetch_records(partition, offset, count, is_internal=cursor.tier is None)
        simulation.fetched_counts[cursor.tier is None] += len(records)
        if stop == offset:
            self._waiting_cursors[partition] = cursor
            return
        self._cursor_offsets[cursor], end_offset = stop, self.broker.get_end_offset(partition)
        # One poll can return several batches of a partition, which the engine gets before its next step.
        if split := self.random.randrange(len(records) or 1):
            self._add_batch(cursor, records[:split], records[split - 1].log_offset + 1, end_offset)
        self._add_batch(cursor, records[split:], stop, end_offset)
        simulation.record_memory_use(self.engine._budget.buffered_bytes)
        self.call_later(simulation.get_latency_s(), self._fetch_records, cursor)

    def _add_batch(self, cursor, records, stop, end_offset):
        epoch = self.broker.get_leader_epoch(cursor.partition, stop - 1) if records else -1
        self.engine.add_batch(Batch(cursor, records, stop, end_offset, epoch), self.simulation.now)

    def _check_truncation(self, check):
        end_offset = self.broker.find_epoch_end(check.partition, check.last_fetched.leader_epoch)
        self.engine.handle_epoch_end(check, end_offset)

    def _publish_copy(self, copy):
        """Copies for one partition are written in order, except those that the producer has timed out."""
        simulation, record, partition = self.simulation, copy.record, copy.destination
        entry = record.key, record.value, build_copy_headers(record, copy.reason, GROUP, copy.copy_id)
        if simulation.has_fault("refused_publish"):
            self.call_later(simulation.get_latency_s(), self._handle_copy_result, copy, "refused")
        elif simulation.has_fault("late_publish"):
            self.call_later(simulation.get_latency_s(), self._handle_copy_result, copy, "timed out")
            simulation.call_later(self.random.uniform(0, 6), simulation.write_copy, partition, entry)
        else:
            write_at = max(
                simulation.now + simulation.get_latency_s(), self._last_write_times.get(partition, 0) + 1e-6
            )
            self._last_write_times[partition] = write_at
            simulation.call_later(write_at - simulation.now, self._write_copy, copy, entry)

    def _write_copy(self, copy, entry):
        delay_s = self.random.uniform(1, 2) if self.simulation.has_fault("slow_acknowledgement") else 0.003
        self.call_later(
            delay_s, self._handle_copy_result, copy, self.simulation.write_copy(copy.destination, entry)
        )

    def _handle_copy_result(self, copy, result):
        self.engine.handle_copy_results([(copy, result)], self.simulation.now)

    def _run_periodic_tasks(self):
        self.call_later(COMMIT_INTERVAL_S, self._run_periodic_tasks)
        engine, now = self.engine, self.simulation.now
        if self.simulation.scenario.record_count:
            check_record_states(engine)
        if engine.select_control_range(len(self.broker.control_entries), now):
            engine.apply_control_log(self.broker.read_control_log(), now)
        self._commit_progress()
        for partition in engine.list_partitions_to_sample(lagging_only=False):
            engine.update_end_offset(partition, self.broker.get_end_offset(partition), now)
        for tier, topics in enumerate(engine.policy.topics):
            if engine.needs_offers(tier):
                partitions = [partition for partition in self.broker.commits if partition.topic in topics]
                engine.handle_offers(
                    tier, {each: self.broker.get_committed_offset(each) for each in partitions}, now
                )

    def _commit_progress(self):
        simulation = self.simulation
        for tier in set(range(len(self.engine.policy.topics))) - self._committing_tiers:
            commits = self.engine.prepare_commits(tier, simulation.now)
            for commit in commits:
                if commit.checkpoint and not simulation.has_fault("refused_checkpoint"):
                    self.engine.handle_checkpoint_stored(commit, self.broker.store_checkpoint(commit))
            if commits := self.engine.select_sendable_commits(commits):
                self._committing_tiers.add(tier)
                arguments = tier, commits, self.known_session, simulation.now
                simulation.call_later(simulation.get_latency_s(), self._reach_coordinator, *arguments)

    def _reach_coordinator(self, tier, commits, session, requested_at):
        simulation = self.simulation
        # The member's thread sends nothing for a partition that was removed meanwhile.
        commits = self.engine.select_sendable_commits(commits)
        is_refused = (
            session is not self.session
            or tier in simulation.unauthorized_tiers
            or simulation.has_fault("lost_commit")
        )
        stored = [
            each for each in commits if len(each.encoded_metadata) <= simulation.scenario.max_metadata_chars
        ]
        for commit in () if is_refused else stored:
            self.broker.commits[commit.partition] = commit.metadata.offset, commit.encoded_metadata
        has_response = not (is_refused or simulation.has_fault("lost_confirmation"))
        arguments = tier, commits if has_response else [], len(stored) == len(commits), requested_at
        self.call_later(simulation.get_latency_s(), self._handle_commit_response, *arguments)

    def _handle_commit_response(self, tier, commits, is_confirmed, requested_at):
        self._committing_tiers.remove(tier)
        if commits and not is_confirmed:
            self.engine.handle_metadata_refused(commits)
            self._commit_progress()
            return
        for location in self.engine.handle_commits_confirmed(commits, requested_at):
            self.broker.checkpoints.pop(location, None)

    def _continue_revocations(self):
        for partition in list(self._revocations):
            if not self.engine.is_drained([partition]):
                continue
            if self.engine.list_uncommitted([partition]):
                self._commit_progress()
            elif not self._committing_tiers:
                self.engine.remove_partitions([partition])
                self.partitions.remove(partition)
                self._revocations.pop(partition)()
