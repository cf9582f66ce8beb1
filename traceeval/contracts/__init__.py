"""Selection contracts: what they say, how they are derived and saved, and which traces they select."""
