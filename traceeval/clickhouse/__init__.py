"""Connections to ClickHouse, and the few functions that ibis lacks. Only here are ibis's internals known."""
