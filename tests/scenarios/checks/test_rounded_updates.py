"""Updates that 16-bit weights lose, and 16-bit training that works."""

from support.checked import checked
from support.tables import cases

LOOP = """\
import copy
from torch.optim import SGD, Adam, AdamW, RMSprop, lr_scheduler, swa_utils
net = nn.Sequential(nn.Linear(16, 64), nn.LayerNorm(64), nn.Tanh(), nn.Linear(64, 4))
{setup}
for step in range({steps}):
    x = torch.randn(8, 16).to(net[0].weight.dtype)
    net.zero_grad()
    (net(x).float() - x[:, :4].float()).square().mean().backward()
    with torch.no_grad():
        {update}
"""
BF16 = "net.to(torch.bfloat16)\n"
STEP = "opt.step()"
SIGN = """
class Sign(torch.optim.Optimizer):
    def step(self):
        for p in self.param_groups[0]['params']:
            due = -self.defaults['lr'] * p.grad.sign().float()
            {apply}
opt = Sign(net.parameters(), {{'lr': 2e-5}})"""
KAHAN = (
    "due += self.state[p].get('rest', 0); old = p.float(); p.copy_(old + due); "
    "self.state[p]['rest'] = due - (p.float() - old)"
)
STOCHASTIC = (
    "bits = (p.float() + due).view(torch.int32) + torch.randint(1 << 16, p.shape).int(); "
    "p.copy_((bits & -65536).view(torch.float32))"
)
BY_HAND = "for p in net.parameters(): p -= {} * p.grad"


def run(setup, update=STEP, steps=20, **options):
    return checked(LOOP.format(setup=setup, update=update, steps=steps), **options)


LOST = {
    "AdamW": (BF16 + "opt = AdamW(net.parameters(), 2e-5)", STEP, "float64"),
    "SGD": (BF16 + "opt = SGD(net.parameters(), 1e-4, 0.9)", STEP, "SGD"),
    "RMSprop": (BF16 + "opt = RMSprop(net.parameters(), 1e-5)", STEP, "RMSprop"),
    "float16": ("net.to(torch.float16)\nopt = SGD(net.parameters(), 5e-5)", STEP, "in float16"),
    "after a warm-up": (
        BF16 + "opt = Adam(net.parameters(), 2e-5)\n"
        "plan = lr_scheduler.LambdaLR(opt, lambda n: min(n / 11, 1))",
        STEP + "; plan.step()",
        "rate of up to 2e-05",
    ),
    "an unknown optimizer": (BF16 + SIGN.format(apply="p.add_(due)"), STEP, "nearest to 0"),
    "by hand": (BF16, BY_HAND.format(2e-4), "hand-written"),
}


@cases("setup, update, fact", LOST, quick=3)
def test_steps_too_small_for_the_weights(setup, update, fact):
    result = run(setup, update, like_bare=True)
    result.assert_found("rounded-updates", "lost to rounding", fact, origin="net.to(")


def test_an_optimizers_state_that_underflows():
    setup = "net.half()\nopt = Adam(net.parameters(), 1e-3, eps=1e-5)"
    result = run(setup, "[p.grad.mul_(0.05) for p in net.parameters()]; opt.step()")
    result.assert_found("rounded-updates", "underflows to 0", origin="net.half()")


KEPT = {
    "a rate that is large enough": (BF16 + "opt = Adam(net.parameters(), 2e-3)", STEP),
    "a warm-up from zero": (
        BF16 + "opt = Adam(net.parameters(), 2e-3)\n"
        "plan = lr_scheduler.LambdaLR(opt, lambda n: n / 5000)",
        STEP + "; plan.step()",
    ),
    "a decayed tail": (
        BF16 + "opt = Adam(net.parameters(), 2e-3)\nplan = lr_scheduler.StepLR(opt, 1, 0.01)",
        STEP + "; step % 3 == 2 and plan.step()",
    ),
    "master weights": (
        BF16
        + "masters = [p.detach().float() for p in net.parameters()]\nopt = Adam(masters, 1e-5)",
        "for m, p in zip(masters, net.parameters()): m.grad = p.grad.float()\n"
        "        opt.step(); [p.copy_(m) for m, p in zip(masters, net.parameters())]",
    ),
    "Kahan summation": (BF16 + SIGN.format(apply=KAHAN), STEP),
    "stochastic rounding": (BF16 + SIGN.format(apply=STOCHASTIC), STEP),
    "large steps by hand": (BF16, BY_HAND.format(0.1)),
}


@cases("setup, update", KEPT, quick=3)
def test_steps_that_arrive(setup, update):
    run(setup, update, steps=36).assert_quiet("rounded_updates")


def test_rows_without_a_gradient_lose_nothing():
    script = """
        table = nn.Embedding(500, 8).bfloat16()
        opt = torch.optim.AdamW(table.parameters(), 0.05)
        for step in range(12):
            opt.zero_grad()
            table(torch.arange(20)).float().square().mean().backward()
            opt.step()
    """
    checked(script).assert_quiet("rounded_updates")


TRAINED = "opt = Adam(net.parameters(), 5e-3)\n"
TWIN = TRAINED + "ema = copy.deepcopy(net).bfloat16()"
EACH = "opt.step()\n        for e, p in zip(ema.parameters(), net.parameters()): "
STALLED = {
    "mul_ and add_": (TWIN, EACH + "e.data.mul_(0.999).add_(p.data, alpha=0.001)", "ema ="),
    "lerp_": (BF16 + TRAINED + "ema = copy.deepcopy(net)", EACH + "e.lerp_(p, 0.001)", "ema ="),
    "a dict": (
        TRAINED + "ema = {k: v.bfloat16() for k, v in net.state_dict().items()}",
        "opt.step()\n        for k, v in net.state_dict().items(): "
        "ema[k] = (0.999 * ema[k].float() + 0.001 * v).bfloat16()",
        "ema = {",
    ),
    "foreach, in a class": (
        BF16 + TRAINED + "class Ema:\n    def __init__(self):\n"
        "        self.shadow = [p.detach().clone() for p in net.parameters()]\nema = Ema()",
        "opt.step(); torch._foreach_lerp_(ema.shadow, list(net.parameters()), 0.001)",
        "self.shadow =",
    ),
    "AveragedModel": (
        BF16 + TRAINED + "rule = swa_utils.get_ema_multi_avg_fn(0.999)\n"
        "ema = swa_utils.AveragedModel(net, multi_avg_fn=rule)",
        "opt.step(); ema.update_parameters(net)",
        "AveragedModel(",
    ),
}


@cases("setup, update, origin", STALLED, quick=3)
def test_an_average_that_cannot_follow(setup, update, origin):
    result = run(setup, update, like_bare=True)
    result.assert_found("rounded-updates", "`ema", "decay of about 0.999", origin=origin)


FOLLOWING = {
    "in float32": (
        BF16 + TRAINED + "ema = copy.deepcopy(net).float()",
        EACH + "e.lerp_(p.float(), 0.001)",
    ),
    "a fast one": (TWIN, EACH + "e.lerp_(p.bfloat16(), 0.1)"),
    "stochastic rounding": (
        TWIN,
        EACH + "bits = e.float().lerp(p, 0.001).view(torch.int32); "
        "e.copy_((bits + torch.randint(1 << 16, p.shape).int() & -65536).view(torch.float32))",
    ),
    "a frozen teacher": (TWIN, STEP),
    "a copy for serving": (TWIN, EACH + "e.copy_(p)"),
    "a copy of an average in float32": (
        TWIN + "\nexact = {e: e.float() for e in ema.parameters()}",
        EACH + "e.copy_(exact[e].lerp_(p, 0.001))",
    ),
}


@cases("setup, update", FOLLOWING, quick=3)
def test_a_copy_that_does_what_it_should(setup, update):
    run(setup, update, steps=36).assert_quiet("rounded_updates")
