"""The `stream` attack. `loop` holds its optimization loop, and the other modules prepare that loop's inputs."""
