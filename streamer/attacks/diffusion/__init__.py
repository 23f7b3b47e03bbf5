"""The paper's diffusion baselines. They take minutes a frame, so only `eval` runs them."""
