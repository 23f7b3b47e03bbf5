"""Frame sources: cameras, network streams, video files, images, datasets and the demo clips."""
