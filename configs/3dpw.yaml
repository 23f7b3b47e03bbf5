# Replays a 3DPW sequence, with error against its ground truth.
source: 3dpw:data/3DPW/downtown_walking_00
every_frame: true
