"""What the engines' tests compare with, and how they open and watch a Session."""

from contextlib import closing

import numpy as np

from edgeeval.engines import ENGINES, open_session
from edgeeval.records import ArmSpec


def session_for(artifact, device=None, **options):
    """A Session for a built file, on the CPU by default. `options` are ArmSpec's."""
    device = device or ENGINES[artifact.format].cpu()
    return open_session(ArmSpec("arm", artifact, device, **options))


def greedy(model, ids, max_tokens, stop_ids=()):
    """Plain argmax by Transformers, with no cache, batch or padding: (ids, each step's logits)."""
    import torch

    reply, seen = [], []
    with torch.no_grad():
        while len(reply) < max_tokens:
            seen.append(model(torch.tensor([[*ids, *reply]]), logits_to_keep=1).logits[0, -1])
            if (token := int(seen[-1].argmax())) in stop_ids:
                break
            reply.append(token)
    return tuple(reply), torch.stack(seen).numpy()


def trace(session, requests, stop_ids=frozenset()):
    """Each request's completion, with the logits that its tokens were chosen from."""
    seen = [[] for _ in requests]
    with closing(session):
        done = dict(session.generate(requests, stop_ids, lambda i, x: seen[i].append(x.copy())))
    return {request: (done[i], np.array(seen[i])) for i, request in enumerate(requests)}


def scored(session, queries):
    """Each query's scores, in the order of the queries."""
    found = list(session.score(queries))
    assert sorted(index for index, _ in found) == list(range(len(queries)))
    return [scores for _, scores in sorted(found, key=lambda pair: pair[0])]


def as_lists(scores):
    """What `scored` gave, in a form that `==` compares exactly."""
    return [each and [array.tolist() for array in vars(each).values()] for each in scores]


def forced_logits(model, request, completion):
    """Transformers' logits at each step of a reply that another engine chose."""
    import torch

    ids = torch.tensor([request.ids + completion.ids[:-1]])
    with torch.no_grad():
        return model(ids, logits_to_keep=len(completion.ids)).logits[0].numpy()
