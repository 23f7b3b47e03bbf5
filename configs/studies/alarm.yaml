# How often the alarm sounds after its first two seconds: on clean and noisy video, under an attack that does not know
# it, and under one that does:
#   posedrift eval CLIP... --config configs/studies/alarm.yaml
way: received
lead_in: 60
fps: 30
start: noise
alarm: true
rows:
  - {attack: stream, adaptive: [false, true]}
