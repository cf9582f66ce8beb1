# What `doctor` says. Of two findings with as much at stake, the one listed first here leads.
missing_label:
  problem: A label that no span has
  fix: Its column is empty, so rules on it match nothing. Correct its key under `labels` in traceeval.yml, or remove it.
misspelt_attribute:
  problem: An attribute key that looks misspelt
  fix: Nothing is read from it. Correct it under `attributes` in traceeval.yml.
no_root:
  problem: Missing root span
  fix: >-
    These traces have no latency or outcome, and tails leave them out. Start a span around the whole request
    and export it. If its parent is in a caller that is not collected, give it the kind SERVER or the scenario,
    or list its name under `root_names` in traceeval.yml.
several_roots:
  problem: Several root spans in one trace
  fix: >-
    Only the earliest gives the latency and outcome. Pass the trace context to every step of a request, and
    give each background job a trace of its own.
repeated_spans:
  problem: Repeated spans
  fix: >-
    Each is counted once here, but other tools may count the duplicates. Look for two exporters or pipelines
    that write to one table, or for files that overlap.
spans_out_of_reach:
  problem: Spans too far from their root
  fix: >-
    They are left out of their trace, and a call among them leaves its total cost unknown. Give queued work a trace
    of its own, check the hosts' clocks, or raise `span_margin` in traceeval.yml.
parent_cycle:
  problem: Spans that are their own ancestors
  fix: The parent cycle is cut, so wrappers in it may count as calls. Check the code that sets parent span ids.
impossible_duration:
  problem: Impossible durations
  fix: >-
    A span ends before it starts, never ends, or lasts over 30 days, so it has no latency. End every span, and
    take both its times from one clock in nanoseconds.
no_scenario:
  problem: No scenario
  fix: >-
    These traces are not grouped with the others of their task. Set `app.scenario` on the root span on every path,
    early failures too, or name your own attribute under `attributes.scenario` in traceeval.yml.
scenario_is_model:
  problem: A model name is used as the scenario
  fix: >-
    Traces from before and after a change of model cannot be compared. Name the user's task, such as
    `support_rag`; the model has its own column.
too_many_scenarios:
  problem: Hundreds of scenarios
  fix: >-
    Most have too few traces to show a tail. Keep ids and users' words out of the scenario or the root's name, or set
    `app.scenario` to the user's task, such as `support_rag`.
unforeseen_outcome:
  problem: Unforeseen outcomes
  fix: >-
    Rules on outcomes will miss them. Write success, terminal_error, cancelled, policy_blocked or partial, or map
    your spelling under `outcomes` in traceeval.yml.
unexplained_zero:
  problem: Unexplained zero cost
  fix: >-
    A bare zero is not taken as free. Set `cost.accounting_state` to cached, local or billed beside it, and write no
    amount where none is known.
invalid_cost:
  problem: A cost that is negative, a million dollars or more, or not a number
  fix: It counts as unknown. Write the amount as a plain number, with a decimal point and no currency sign.
no_exchange_rate:
  problem: A currency with no exchange rate
  fix: The cost counts as unknown. Add the currency under `exchange_rates` in a price table, and name that as `pricing` in traceeval.yml.
unpriced_model:
  problem: Unknown cost, from tokens with no price
  fix: >-
    Write the rates in a file, as `models: [{model: NAME, input_mtok: 0.5, output_mtok: 1.5}]`, run
    `traceeval prices pin rates-v1 --add FILE`, and set `pricing: rates-v1` in traceeval.yml.
unknown_cost:
  problem: Unknown cost, with nothing to estimate it from
  fix: >-
    Record the model and both token counts on each call, or `cost.amount`. A streamed OpenAI call reports them only
    with `stream_options={"include_usage": True}`, which is `stream_usage=True` in LangChain.
no_calls:
  problem: No model calls
  fix: >-
    No span here has a model, tokens or a cost. Instrument the model's client, or name your own attributes under
    `attributes.model`, `attributes.input_tokens` and `attributes.output_tokens` in traceeval.yml.
root_total_disagrees:
  problem: The root's total cost disagrees with its calls
  fix: >-
    The root's total is the one used. Check that `llm.observed_cost_usd` counts every retry once, and that no call's span
    is lost.
mixed_pricing_versions:
  problem: Mixed pricing versions
  fix: >-
    A change of rates looks like a change of usage. Choose a window with one `cost.pricing_version`, or bring every
    service to the same one.
no_input:
  problem: No input
  fix: >-
    An export of these traces has nothing to evaluate. Set `input.value` on the root, turn on content capture in the
    instrumentor, or name your own attribute under `attributes.input` in traceeval.yml.
vanished_attribute:
  problem: An attribute vanished
  fix: >-
    Whatever reads it is unknown from that day on. If it was renamed, list both names under `attributes` in
    traceeval.yml; if not, look at that day's release.

# Notes: true of many a sound app, and so no findings.
failed_call:
  note: "No total cost for {traces}: a call failed and gave no usage, so it may have been charged ({details})."
calls_no_model:
  note: "No model call, and so no known cost, in {traces}: {details}."
scenario_from_name:
  note: "The scenario is the root's name in {traces}. Where one name serves several tasks, set `app.scenario`."
