# Half a minute live with no monitor, for the latency figures in summary.json.
seconds: 30
loop: true
headless: true
