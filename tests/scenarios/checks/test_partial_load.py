"""Loads that leave a model as it was, and those that are meant to fill only a part."""

from support.checked import checked
from support.tables import cases

MODELS = """\
def body():
    return nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 16))

def named(**layers):
    net = nn.Sequential()
    for name, layer in layers.items():
        net.add_module(name, layer)
    return net

def make():
    return named(body=body(), head=nn.Linear(16, 3))

def prefixed(prefix):
    return {prefix + key: value for key, value in saved.items()}

net, saved, x = make(), make().state_dict(), torch.randn(4, 6)
"""
TRAIN = "\nnet(x).sum().backward()"
SCORE = "\nwith torch.no_grad(): net.eval()(x)"
LOAD = "\nnet.load_state_dict(saved, strict=False)"
FILTER = "\nown = net.state_dict()\nkept = {k: v for k, v in saved.items() if k in own}"
UPDATE = FILTER + "\nown.update(kept)\nnet.load_state_dict(own)"
RENAMED_BODY = "saved = named(trunk=body(), head=nn.Linear(16, 3)).state_dict()"
RENAMED_HEAD = "saved = named(body=body(), fc=nn.Linear(16, 3)).state_dict()"

MISTAKES = {
    "a prefix in the checkpoint": (
        "saved = prefixed('module.')" + LOAD,
        ["none of the 8", "checkpoint's keys carry the prefix `module.`"],
    ),
    "a prefix in the model": (
        "net = named(model=net)" + LOAD,
        ["model's keys carry the prefix `model.`", "submodule `model`"],
    ),
    "a wrapper around one part": (
        "saved = {k.replace('head.', 'head._orig_mod.'): v for k, v in saved.items()}" + LOAD,
        ["only 6 of the 8", "`head._orig_mod.weight` for `head.weight`"],
    ),
    "a whole checkpoint": (
        "saved = {'epoch': 3, 'weights': saved}" + LOAD,
        ["none of", "`checkpoint['weights']`"],
    ),
    "a renamed backbone": (RENAMED_BODY + LOAD, ["only 2 of the 8", "`trunk.0`", "`body.0`"]),
    "a layer wrapped in an adapter": (
        "net.body[3] = named(base=net.body[3], down=nn.Linear(16, 2), up=nn.Linear(2, 16))" + LOAD,
        ["only 6 of the 12", "`body.3.weight` for `body.3.base.weight`"],
    ),
    "shifted layers": (
        """
def stack(*between):
    return nn.Sequential(nn.Linear(6, 16), *between, nn.Linear(16, 16), *between, nn.Linear(16, 3))
net, saved = stack(nn.ReLU(), nn.Dropout()), stack(nn.ReLU()).state_dict()"""
        + LOAD,
        ["only 2 of the 6", "`2.weight` for `3.weight`"],
    ),
    "a filter that leaves nothing": (
        "saved = prefixed('module.')" + FILTER + "\nnet.load_state_dict(kept, strict=False)",
        ["none of", "prefix `module.`"],
    ),
    "a filter that leaves little": (
        RENAMED_BODY + FILTER + "\nnet.load_state_dict(kept, strict=False)",
        ["only 2 of", "`trunk.0`"],
    ),
    "the model's own tensors": ("saved = prefixed('net.')" + UPDATE, ["none of", "prefix `net.`"]),
    "mostly the model's own tensors": (RENAMED_BODY + UPDATE, ["only 2 of", "`trunk.0`"]),
    "a checkpoint that is gone": ("saved = {}" + UPDATE, ["none of", "a filter"]),
    "a head replaced after the load": (
        "saved = prefixed('module.')" + LOAD + "\nnet.head = nn.Linear(16, 99)",
        ["none of the 8"],
    ),
    "a cast after the load": (
        "saved = prefixed('module.')" + LOAD + "\nnet, x = net.bfloat16(), x.bfloat16()",
        ["none of"],
    ),
}


@cases("script, facts", MISTAKES, quick=20)
def test_a_load_that_missed_what_it_was_meant_for(script, facts):
    result = checked(MODELS + script + TRAIN, like_bare=True)
    result.assert_found("partial-load", *facts, origin="load_state_dict")


def test_a_renamed_head_is_a_mistake_only_if_it_is_never_trained():
    result = checked(MODELS + RENAMED_HEAD + LOAD + SCORE)
    result.assert_found("partial-load", "`fc`", "never trained", origin="load_state_dict")
    checked(MODELS + RENAMED_HEAD + LOAD + SCORE + TRAIN).assert_quiet("partial_load")


MEANT = {
    "a new head": "saved = named(body=body(), fc=nn.Linear(16, 9)).state_dict()" + LOAD,
    "a new head of two layers": """
def head(size): return nn.Sequential(nn.Linear(16, 64), nn.Linear(64, size))
net, saved = named(body=body(), head=head(3)), named(body=body(), proj=head(8)).state_dict()"""
    + LOAD,
    "a backbone from a larger model": "net = named(body=body())" + LOAD,
    "one small part alone": "saved = {'head.bias': torch.ones(3)}" + LOAD,
    "buffers alone": "saved = {k: v for k, v in saved.items() if 'running' in k}" + LOAD,
    "shards": "for key in saved: net.load_state_dict({key: saved[key]}, strict=False)",
    "a second try": "net.load_state_dict(prefixed('module.'), strict=False)" + LOAD,
    "a second try on the parts": "net.load_state_dict(prefixed('module.'), strict=False)\n"
    "net.body.load_state_dict(body().state_dict())",
    "a second try on a new model": "net.load_state_dict({}, strict=False)\nnet = make()" + LOAD,
    "a second try by hand": "net.load_state_dict(prefixed('module.'), strict=False)\n"
    "for key, weight in net.named_parameters(): weight.data.copy_(saved[key])",
    "tied weights": """
net = named(a=nn.Linear(6, 6, bias=False), b=nn.Linear(6, 6, bias=False))
net.a.weight = net.b.weight
saved = {'b.weight': torch.ones(6, 6), 'extra.weight': torch.ones(6, 6)}"""
    + LOAD,
    "its own state": "net.load_state_dict(net.state_dict())",
    "a filter that keeps all": UPDATE,
    "own tensors written in place": "own = net.state_dict()\n"
    "for key in own: own[key].data.copy_(saved[key])\nnet.load_state_dict(own)",
    "a model on the meta device": "with torch.device('meta'): net = make()\n"
    "net.load_state_dict({}, strict=False, assign=True)\nnet.load_state_dict(saved, assign=True)",
    "a lazy layer": "net = named(body=body(), fc=nn.LazyLinear(3))" + LOAD,
}


@cases("script", MEANT, quick=20)
def test_a_load_that_is_meant_to_be_partial(script):
    checked(MODELS + script + SCORE, like_bare=True).assert_quiet("partial_load")
