# yaml-language-server: $schema=contract.schema.json
selection_id: eval-labelling-v1
description: Slow or costly requests, sampled for labelling
source_window:
  started_at_gte: "2026-06-01T00:00:00Z"
  started_at_lt: "2026-06-08T00:00:00Z"
unit: root_trace
where:
  completed: true
  environment: production
  scenario_in: [agent_action, support_rag]
  outcome_in: [cancelled, partial, policy_blocked, success, terminal_error]
  any_of:
    - {scenario_in: [agent_action], latency_ms_gte: 21010}
    - {scenario_in: [agent_action], total_cost_usd_gte: 0.0663822}
    - {scenario_in: [support_rag], latency_ms_gte: 7671}
    - {scenario_in: [support_rag], total_cost_usd_gte: 0.02263}
exclude: [deleted_user_data, missing_root_input, synthetic_traffic]
cost_states: [billed, estimated]
sampling:
  method: stratified_hash
  seed: 7
  strata: [scenario, outcome]
  per_stratum: 15
scenarios:
  support_rag:
    expected_result: An answer that the retrieved documents support
    required_fields: [retrieved_context]
    evaluation: Check each claim against the retrieved context
    expected_failures: [invented policy, wrong order]
  agent_action:
    expected_result: The requested change, made once, on the right order
    evaluation: Compare the tool calls and their arguments with the request
    expected_failures: [wrong tool, repeated side effect]
    keep_retrieved_context: false
schema_version: trace-eval-v2
evidence:
  window:
    started_at_gte: "2026-06-01T00:00:00Z"
    started_at_lt: "2026-06-08T00:00:00Z"
  snapshot: 4543b4aeee59f4fa
  selected: 543
  thresholds:
    - scenario: agent_action
      metric: end_to_end_latency_ms
      value: 21010
      quantile: p95
      interval: [19294, 22657]
      n: 1332
      share_at_or_above: 0.0503
      daily:
        - {day: '2026-06-01', n: 187, share_at_or_above: 0.05348}
        - {day: '2026-06-02', n: 151, share_at_or_above: 0.05298}
        - {day: '2026-06-03', n: 130, share_at_or_above: 0.06154}
        - {day: '2026-06-04', n: 289, share_at_or_above: 0.0519}
        - {day: '2026-06-05', n: 283, share_at_or_above: 0.03887}
        - {day: '2026-06-06', n: 159, share_at_or_above: 0.03145}
        - {day: '2026-06-07', n: 133, share_at_or_above: 0.07519}
    - scenario: agent_action
      metric: cost_usd
      value: 0.0663822
      quantile: p95
      interval: [0.06102705, 0.07409595]
      n: 1331
      n_partial: 63
      n_unknown: 1
      share_at_or_above: 0.05034
      daily:
        - {day: '2026-06-01', n: 187, share_at_or_above: 0.08021}
        - {day: '2026-06-02', n: 151, share_at_or_above: 0.03974}
        - {day: '2026-06-03', n: 130, share_at_or_above: 0.05385}
        - {day: '2026-06-04', n: 289, share_at_or_above: 0.0519}
        - {day: '2026-06-05', n: 282, share_at_or_above: 0.03901}
        - {day: '2026-06-06', n: 159, share_at_or_above: 0.04403}
        - {day: '2026-06-07', n: 133, share_at_or_above: 0.04511}
    - scenario: support_rag
      metric: end_to_end_latency_ms
      value: 7671
      quantile: p95
      interval: [7431, 8114]
      n: 4977
      share_at_or_above: 0.05003
      daily:
        - {day: '2026-06-01', n: 864, share_at_or_above: 0.04745}
        - {day: '2026-06-02', n: 922, share_at_or_above: 0.05098}
        - {day: '2026-06-03', n: 795, share_at_or_above: 0.05157}
        - {day: '2026-06-04', n: 771, share_at_or_above: 0.04929}
        - {day: '2026-06-05', n: 721, share_at_or_above: 0.0527}
        - {day: '2026-06-06', n: 481, share_at_or_above: 0.0499}
        - {day: '2026-06-07', n: 423, share_at_or_above: 0.04728}
    - scenario: support_rag
      metric: cost_usd
      value: 0.02263
      quantile: p95
      interval: [0.02188, 0.023414]
      n: 4894
      n_partial: 5
      n_unknown: 83
      share_at_or_above: 0.05006
      daily:
        - {day: '2026-06-01', n: 850, share_at_or_above: 0.04941}
        - {day: '2026-06-02', n: 907, share_at_or_above: 0.05402}
        - {day: '2026-06-03', n: 782, share_at_or_above: 0.04604}
        - {day: '2026-06-04', n: 759, share_at_or_above: 0.05929}
        - {day: '2026-06-05', n: 704, share_at_or_above: 0.0483}
        - {day: '2026-06-06', n: 475, share_at_or_above: 0.04211}
        - {day: '2026-06-07', n: 417, share_at_or_above: 0.04556}
