# Another start and access, and the other goals, on one seed, for docs/measurements.md:
#   posedrift eval CLIP... --config configs/studies/attacks.yaml --judge 'uv run scripts/score_run.py'
first: 50
fps: 30
attack: stream
alarm: false
rows:
  - {goal: body, start: noise}
  - {goal: body, access: transfer}
  - {goal: [shut-eyes, fist, hide-hands, raise-left-hand]}
