"""The two stages that every frame passes, the transports between them, and the schedulers that run them."""
