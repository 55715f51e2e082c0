"""Plays on a `vecenv serve` server with nothing but its .proto: no vecenv, no Gymnasium.

python -m grpc_tools.protoc -I vecenv --python_out=. --grpc_python_out=. vecenv_v1.proto
PYTHONPATH=. python examples/bare_client.py 127.0.0.1:7470 mock:battle
"""

import os
import queue
import socket
import sys
from pathlib import Path

import grpc
import numpy as np
import vecenv_v1_pb2 as pb
import vecenv_v1_pb2_grpc as rpc

address, game = sys.argv[1:]
envs, requests = [0, 1, 2, 3], queue.SimpleQueue()
# A server that was given no token has made one, in a file that is named for its address.
made = Path.home().glob(f".vecenv/tokens/{socket.gethostname()}_*_{address.replace(':', '_')}")
token = os.environ.get("VECENV_TOKEN") or next((file.read_text().strip() for file in made), "")
metadata = [("authorization", f"Bearer {token}")]

with grpc.insecure_channel(address) as channel:
    responses = rpc.RunnerStub(channel).Play(iter(requests.get, None), metadata=metadata)

    def ask(**request):
        requests.put(pb.Request(**request))
        answer = next(responses).answer
        if answer.failures:
            sys.exit(answer.failures[0].cause)
        return answer

    ask(open=pb.Open(game=game, num_envs=len(envs), workers=2))
    ask(start=pb.Start(env_ids=envs, seeds=envs))
    answer = ask(reset=pb.Reset(env_ids=envs, seeds=envs))
    layout = answer.layout
    for _ in range(100):
        view = {
            column.name: np.frombuffer(data, column.dtype).reshape(-1, *column.shape)
            for column, data in zip(layout.view, answer.view, strict=True)
        }
        # For each group of agents, the first action that its mask allows.
        actions = [
            view[f"avail_{column.name}"].argmax(-1).astype(column.dtype).tobytes()
            for column in layout.actions
        ]
        answer = ask(step=pb.Step(env_ids=envs, actions=actions))
        for episode in answer.episodes:
            print(episode.env_id, episode.length, episode.returns[0])
    requests.put(None)
    list(responses)  # the stream ends when the games are closed
