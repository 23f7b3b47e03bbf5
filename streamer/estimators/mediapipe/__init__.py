"""MediaPipe's body, hand and face networks, with the tracking of MediaPipe Holistic."""
