"""What a tail sampler keeps: its contract, its policies, and the weights that follow from them."""
