"""Latency tails, costs, versioned thresholds and reproducible eval exports from LLM traces."""
