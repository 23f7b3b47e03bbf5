# The paper's attack and settings. On a CPU the VAE takes seconds a frame.
attack: uba
access: white
queries: 3
eta: 0.05
penalty: 0.5
psnr: 47.15
every_frame: true
frames: 50
