"""Runs many nets in one process of real Caffe2: `python caffe2_batch.py RUNNER.py FOLDER...`.

Each folder holds a model and given.npz, and gets real.npz or error.txt.
"""

import glob
import os
import runpy
import sys

from caffe2.python import workspace

run = runpy.run_path(sys.argv[1])["main"]
for folder in sys.argv[2:]:
    workspace.ResetWorkspace()
    try:
        run(os.path.join(folder, "given.npz"), os.path.join(folder, "real.npz"), *glob.glob(f"{folder}/*_net.pb*"))
    except Exception as error:
        with open(os.path.join(folder, "error.txt"), "w") as file:
            file.write(str(error).partition("\n")[0])
