# The two built-in fixes against an attack that does not know them, and against one that does:
#   posedrift eval CLIP... --config configs/studies/defenses.yaml
# Add --defense jpeg,blur,... for the others. On `demo`, the clean rows also show what each costs in accuracy.
first: 50
fps: 30
attack: stream
start: noise
rows:
  - {defense: none}
  - {defense: [guard, best], adaptive: [false, true]}
