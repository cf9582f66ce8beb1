selection_id: golden-v1
source_window:
  started_at_gte: "2026-06-01T00:00:00Z"
  started_at_lt: "2026-06-08T00:00:00Z"
where:
  scenario_in: [support_rag]
  any_of:
    - {latency_ms_gte: 8000}
    - {total_cost_usd_gte: 0.02}
exclude: [synthetic_traffic]
sampling: {seed: 7, strata: [outcome, {latency_ms: [8000]}], per_stratum: 4, quotas: {"cancelled/>=8000": 0}}
scenarios:
  support_rag: {expected_result: An answer from the retrieved context., keep_tool_calls: [crm]}
