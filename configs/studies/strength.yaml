# How strong the attacks are, for docs/measurements.md:
#   posedrift eval CLIP... --config configs/studies/strength.yaml --judge 'uv run scripts/score_run.py'
first: 50
fps: 30
seed: [0, 1, 2]
attack: stream
alarm: false
rows:
  - {goal: body, access: [white, query]}
  - {goal: body, attack: uba}
  - {goal: [all, open-mouth, open-hand]}
