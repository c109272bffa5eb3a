"""nccl_mock_job.py BEHAVIOUR: two ranks over Gloo, with a mock of NCCL's flight recorder.

The records follow PyTorch's ProcessGroupNCCL.cpp. A sleep stands for a host that waits for its GPU.
"""

import json
import pickle
import sys
import time

import torch
import torch.distributed as dist

WAIT_S = 8
records = []


def enqueue(name, number, *, done):
    records.append(
        {
            "pg_id": 0,
            "process_group": ["0", "default_pg"],
            "collective_seq_id": number,
            "is_p2p": name.startswith("recv"),
            "profiling_name": f"nccl:{name}",
            "input_sizes": [[8]],
            "input_dtypes": ["Float"],
            "retired": done,
            "state": "completed" if done else "scheduled",
            "time_created_ns": time.time_ns(),
            "frames": [{"filename": __file__, "line": sys._getframe(1).f_lineno}],
        }
    )


def dump():
    completed = [record["collective_seq_id"] for record in records if record["retired"]]
    counts = {"last_enqueued_collective": len(records), "last_completed_collective": max(completed, default=-1)}
    return {"entries": records, "pg_status": {"0": counts} if records else {}}


torch._C._distributed_c10d._dump_nccl_trace_json = lambda **_: json.dumps(dump())
torch._C._distributed_c10d._dump_nccl_trace = lambda **_: pickle.dumps(dump())
dist.distributed_c10d.is_nccl_available = lambda: True
dist.init_process_group("gloo")
rank, behaviour = dist.get_rank(), sys.argv[1]

if behaviour == "coalesces":  # The parts of the call are never retired.
    enqueue("_broadcast_oop", 1, done=False)
    enqueue("ALLGATHER_coalesced", 1, done=True)
elif behaviour == "receives-in-a-circle":
    enqueue(f"recv {rank}<-{1 - rank}", 0, done=False)
elif behaviour == "differs":
    enqueue("broadcast" if rank else "all_reduce", 1, done=False)
elif behaviour == "has-a-stuck-kernel":
    enqueue("all_reduce", 1, done=False)
elif behaviour == "is-late-for-the-first" and rank == 0:  # The communicator is made before anything is recorded.
    exec(compile(f"time.sleep({WAIT_S})", dist.utils.__file__, "exec"))
    sys.exit()
time.sleep(WAIT_S)
