"""Small methods and batches for the engine's tests."""

import copy

import torch
import torch.nn.functional as F
import torchvision
from torch import nn

from tests.core.algorithm_one import AlgorithmOne
from unstyle.core.engine import Engine, Execution, seed_step
from unstyle.core.method import Batch, Group, Method, Phase, Task, Term
from unstyle.core.methods.sagnet import SagNet, SagNetSettings
from unstyle.core.options import OptimizerOptions
from unstyle.core.ranks import Ranks

CPU = torch.device("cpu")
CLASSES = 3
STEPS = 3
# Decay and clip are larger than the paper's, so that an error in either is well above 1e-5.
SGD = {"lr": 0.004, "momentum": 0.9, "weight_decay": 0.01}


def task(backbone="resnet18", **optimizer):
    return Task(CLASSES, backbone, None, 0.5, OptimizerOptions(**(SGD | optimizer)), 3, 32)


def batch(step, rank=0, count=8, size=32, device=CPU):
    random = torch.Generator().manual_seed(100 * step + rank)
    images = torch.randn(count, 3, size, size, generator=random)
    images = images * torch.rand(count, 3, 1, 1, generator=random).add(0.5)
    labels = torch.randint(CLASSES, (count,), generator=random).to(device)
    images = images.to(device, memory_format=torch.channels_last)
    return Batch(images, labels, torch.full_like(labels, rank))


def sagnet(backbone="resnet18", **settings):
    """SagNet with most units active: one that sits at ReLU's kink turns rounding into a jump."""
    torch.manual_seed(0)
    method = SagNet(task(backbone), SagNetSettings(**settings))
    for layer in method.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.constant_(layer.weight, 0.2)
            nn.init.constant_(layer.bias, 0.8)
    return method


def transcription(method, **changes):
    """Algorithm 1 at the method's present weights, and the ResNet that it trains."""
    resnet = torchvision.models.get_model(method.task.backbone, num_classes=CLASSES)
    resnet.load_state_dict(method.deployed().state_dict())
    style = method.network.style_network
    settings = method.settings
    arguments = {
        "stage": settings.stage,
        "lambda_adv": settings.lambda_adv,
        "clip": settings.clip_adv,
        "content_biased": settings.content_biased,
    }
    head = style and copy.deepcopy(style[1].fc)
    return AlgorithmOne(resnet, head, steps=STEPS, **(arguments | SGD | changes)), resnet


def follow(reference, ranks):
    for step in range(1, STEPS + 1):
        losses = []
        for rank in range(ranks):
            own = batch(step, rank)
            seed_step(0, step, rank)
            losses.append(reference.losses(own.images.contiguous(), own.labels))
        reference.step(losses)


def largest_gap(first, second):
    return max((a - b).abs().max().item() for a, b in zip(first, second, strict=True))


def engine_for(method, zero_stage=None, state=None, device=CPU, **execution):
    execution = Execution(device, zero_stage, **execution)
    return Engine(method, execution, Ranks(), steps=STEPS, seed=0, state=state)


def advance(engine, steps):
    for step in steps:
        own = batch(step, engine.ranks.rank, device=engine.execution.device)
        readings = engine.step({"source": own}, step)
    return readings


class TinyGAN(Method):
    """What a GAN asks of the contract: phases that share a graph, R1, Adam, a head for each
    domain (which a rank may lack), and a group that one phase leaves alone."""

    def __init__(self):
        super().__init__(task(name="adam", lr=0.01, momentum=0.5, schedule="constant"), None)
        torch.manual_seed(0)
        self.generator = nn.Conv2d(3, 3, 3, padding=1)
        self.trunk = nn.Sequential(nn.Conv2d(3, 5, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1))
        self.heads = nn.ModuleList([nn.Conv2d(5, 1, 1), nn.Conv2d(5, 1, 1)])

    def groups(self):
        critic = [*self.trunk.parameters(), *self.heads.parameters()]
        return {
            "critic": Group(critic, self.task.optimizer),
            "generator": Group(list(self.generator.parameters()), self.task.optimizer),
        }

    def phases(self, batches, step):
        source = batches["source"]
        critic = nn.Sequential(self.trunk, self.heads[source.domains[0]])
        real, fake = source.images.clone().requires_grad_(), self.generator(source.images)
        verdict = critic(real)
        [slope] = torch.autograd.grad(verdict.sum(), real, create_graph=True)
        tells_apart = F.softplus(-verdict).mean() + F.softplus(critic(fake.detach())).mean()
        r1 = 100 * slope.square().sum((1, 2, 3)).mean()
        yield Phase(["critic"], {"critic": Term(tells_apart), "r1": Term(r1)})
        yield Phase(["generator"], {"fooling": Term(F.softplus(-critic(fake)).mean())})

    def deployed(self):
        return self.generator
