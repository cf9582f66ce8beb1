# Where the traces are: files (a file, folder or glob), or ClickHouse. TRACEEVAL_SOURCE and --source win.
source: traces
# source: clickhouse://analyst@localhost:8123/otel?table=otel_traces
# Keep the password out of this file: set CLICKHOUSE_PASSWORD.

# The price table for calls that have tokens but no amount. By default the installed genai-prices, and `none`
# for no prices. `traceeval prices pin list-rates-v1` makes one that no upgrade changes.
# pricing: list-rates-v1

# Your own attribute names, tried before the built-in ones. `traceeval doctor` says what is missing.
# attributes:
#   scenario: app.feature    # without one, the root span's name

# Your own words for outcomes.
# outcomes:
#   timed_out: terminal_error

# More columns to group and filter by, each from an attribute of the root, or else of another span.
# labels:
#   tenant: app.tenant

# How far before and after its root a trace's spans are sought.
# span_margin: 1h
