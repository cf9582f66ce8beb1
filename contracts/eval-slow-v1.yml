# yaml-language-server: $schema=contract.schema.json
selection_id: eval-slow-v1
description: The slowest traces of each scenario
source_window:
  started_at_gte: "2026-06-01T00:00:00Z"
  started_at_lt: "2026-06-07T23:57:45Z"
unit: root_trace
where:
  completed: true
  environment: production
  scenario_in: [agent_action, contract.check, document_extract, support_rag, ticket_classify]
  outcome_in: [cancelled, partial, policy_blocked, success, terminal_error]
  any_of:
    - {scenario_in: [agent_action], latency_ms_gte: 29318}
    - {scenario_in: [contract.check], latency_ms_gte: 91560}
    - {scenario_in: [document_extract], latency_ms_gte: 23454}
    - {scenario_in: [support_rag], latency_ms_gte: 13737}
    - {scenario_in: [ticket_classify], latency_ms_gte: 2612}
exclude: [deleted_user_data, missing_root_input, synthetic_traffic]
cost_states: [billed, estimated]
schema_version: trace-eval-v2
evidence:
  window:
    started_at_gte: "2026-06-01T00:00:00Z"
    started_at_lt: "2026-06-07T23:57:45Z"
  snapshot: 4543b4aeee59f4fa
  selected: 112
  thresholds:
    - scenario: agent_action
      metric: end_to_end_latency_ms
      value: 29318
      quantile: p99
      interval: [28125, 37834]
      n: 1332
      share_at_or_above: 0.01051
      daily:
        - {day: '2026-06-01', n: 187, share_at_or_above: 0.02139}
        - {day: '2026-06-02', n: 151, share_at_or_above: 0.01987}
        - {day: '2026-06-03', n: 130, share_at_or_above: 0.007692}
        - {day: '2026-06-04', n: 289, share_at_or_above: 0.00692}
        - {day: '2026-06-05', n: 283, share_at_or_above: 0.007067}
        - {day: '2026-06-06', n: 159, share_at_or_above: 0}
        - {day: '2026-06-07', n: 133, share_at_or_above: 0.01504}
    - scenario: contract.check
      metric: end_to_end_latency_ms
      value: 91560
      quantile: p99
      interval: [69002, 296131]
      n: 401
      share_at_or_above: 0.01247
      daily:
        - {day: '2026-06-01', n: 57, share_at_or_above: 0}
        - {day: '2026-06-02', n: 64, share_at_or_above: 0}
        - {day: '2026-06-03', n: 72, share_at_or_above: 0.01389}
        - {day: '2026-06-04', n: 72, share_at_or_above: 0.01389}
        - {day: '2026-06-05', n: 55, share_at_or_above: 0.01818}
        - {day: '2026-06-06', n: 46, share_at_or_above: 0.02174}
        - {day: '2026-06-07', n: 35, share_at_or_above: 0.02857}
    - scenario: document_extract
      metric: end_to_end_latency_ms
      value: 23454
      quantile: p99
      interval: [18900, 31471]
      n: 1849
      share_at_or_above: 0.01028
      daily:
        - {day: '2026-06-01', n: 323, share_at_or_above: 0.01548}
        - {day: '2026-06-02', n: 350, share_at_or_above: 0}
        - {day: '2026-06-03', n: 295, share_at_or_above: 0.00339}
        - {day: '2026-06-04', n: 288, share_at_or_above: 0.02431}
        - {day: '2026-06-05', n: 269, share_at_or_above: 0.01115}
        - {day: '2026-06-06', n: 186, share_at_or_above: 0.01613}
        - {day: '2026-06-07', n: 138, share_at_or_above: 0}
    - scenario: support_rag
      metric: end_to_end_latency_ms
      value: 13737
      quantile: p99
      interval: [12499, 15414]
      n: 4977
      share_at_or_above: 0.01005
      daily:
        - {day: '2026-06-01', n: 864, share_at_or_above: 0.01389}
        - {day: '2026-06-02', n: 922, share_at_or_above: 0.009761}
        - {day: '2026-06-03', n: 795, share_at_or_above: 0.01132}
        - {day: '2026-06-04', n: 771, share_at_or_above: 0.005188}
        - {day: '2026-06-05', n: 721, share_at_or_above: 0.008322}
        - {day: '2026-06-06', n: 481, share_at_or_above: 0.01663}
        - {day: '2026-06-07', n: 423, share_at_or_above: 0.004728}
    - scenario: ticket_classify
      metric: end_to_end_latency_ms
      value: 2612
      quantile: p99
      interval: [2464, 3078]
      n: 2302
      share_at_or_above: 0.01043
      daily:
        - {day: '2026-06-01', n: 471, share_at_or_above: 0.004246}
        - {day: '2026-06-02', n: 499, share_at_or_above: 0.01403}
        - {day: '2026-06-03', n: 454, share_at_or_above: 0.01542}
        - {day: '2026-06-04', n: 294, share_at_or_above: 0.006803}
        - {day: '2026-06-05', n: 277, share_at_or_above: 0.00361}
        - {day: '2026-06-06', n: 154, share_at_or_above: 0.01299}
        - {day: '2026-06-07', n: 153, share_at_or_above: 0.01961}
