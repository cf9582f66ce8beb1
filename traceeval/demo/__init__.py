"""A generated week of traces, and the whole job run on it."""
