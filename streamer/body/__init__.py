"""Body models, and the retargeting of estimated poses to an avatar."""
