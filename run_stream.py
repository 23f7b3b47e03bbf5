"""`python run_stream.py ...` is `posedrift run ...`."""

import sys

from streamer.cli.main import main

if __name__ == "__main__":
    sys.argv.insert(1, "run")
    main()
