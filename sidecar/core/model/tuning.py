"""The values that several control loops share. A value that only one module needs is in that module."""

STEP_S = 0.01
"""How long one iteration of a busy event loop takes. A shorter delay may be the sidecar's own."""
STEP_RECORDS = 600
"""How many records one step handles. More would block the event loop and leave the processor's cache."""
NEGLIGIBLE_LATENCY_S = 0.003
"""A wait that delays no record noticeably."""
IDLE_TICK_S = 0.5
"""The longest interval between two ticks, which evaluate whatever depends only on time."""

MIN_SEEK_DISTANCE = 2000
"""Starting a new cursor costs about as much as skipping this many records."""
FETCH_TURN_S = 0.25
"""How long a cursor reads before another gets its turn. Each change discards the client's prefetch."""
HOT_KEY_SHARE = 1 / 8
"""A key is sent one record at a time, so one with more than this share of a buffer delays the others."""

MEASUREMENT_WINDOW_S = 2.0
"""The duration over which a rate or a mean latency is measured."""
MIN_SAMPLE_COUNT = 40
"""The number of observations that make a mean or a share meaningful."""

OBSERVATION_TTL_S = 5.0
"""How long an observation is trusted. It bounds how long delivery takes to resume after an outage."""
PROBE_BUDGET = 0.05
"""The share of requests that may be spent on finding the app's capacity."""
