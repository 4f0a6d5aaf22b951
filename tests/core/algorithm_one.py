"""Algorithm 1 of the SagNet paper, written out plainly with no code from the package."""

import copy

import torch
from torch import nn


def mu(z):
    return z.sum((2, 3), keepdim=True) / (z.shape[2] * z.shape[3])


def sigma(z):
    return torch.sqrt(mu((z - mu(z)) ** 2) + 1e-5)


class AlgorithmOne:
    """Three networks, three losses and three optimizers, on a torchvision ResNet."""

    def __init__(
        self, resnet, style_head, *, stage, lambda_adv, clip, content_biased, steps, **sgd
    ):
        stem = nn.Sequential(resnet.conv1, resnet.bn1, resnet.relu, resnet.maxpool)
        stages = [stem, resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4]
        top = [*stages[stage:], resnet.avgpool, nn.Flatten(), nn.Dropout(0.5)]
        self.g_f = nn.Sequential(*stages[:stage])
        self.g_c = nn.Sequential(*top, resnet.fc)
        self.g_s = nn.Sequential(*copy.deepcopy(top), style_head) if lambda_adv else None
        self.lambda_adv, self.clip, self.content_biased = lambda_adv, clip, content_biased

        self.trained = [[*self.g_f.parameters(), *self.g_c.parameters()]]
        if lambda_adv:
            norms = [m for m in self.g_f.modules() if isinstance(m, nn.BatchNorm2d)]
            self.trained += [
                list(self.g_s.parameters()),
                [p for norm in norms for p in (norm.weight, norm.bias)],
            ]
        self.optimizers = [torch.optim.SGD(parameters, **sgd) for parameters in self.trained]
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR
        self.schedules = [cosine(optimizer, steps) for optimizer in self.optimizers]

    def losses(self, x, labels):
        z = self.g_f(x)
        z_prime = z[torch.randperm(len(x))]
        z_c = z
        if self.content_biased:
            alpha = torch.rand(len(x), 1, 1, 1)
            mu_hat = alpha * mu(z) + (1 - alpha) * mu(z_prime)
            sigma_hat = alpha * sigma(z) + (1 - alpha) * sigma(z_prime)
            z_c = sigma_hat * (z - mu(z)) / sigma(z) + mu_hat
        log_c = self.g_c(z_c).log_softmax(1)
        y = nn.functional.one_hot(labels, log_c.shape[1])
        l_c = -(y * log_c).sum() / len(x)
        if self.g_s is None:
            return [l_c]
        z_s = sigma(z) * ((z_prime - mu(z_prime)) / sigma(z_prime)).detach() + mu(z)
        log_s = self.g_s(z_s).log_softmax(1)
        l_s = -(y * log_s).sum() / len(x)
        l_adv = -self.lambda_adv * (log_s / log_s.shape[1]).sum() / len(x)
        return [l_c, l_s, l_adv]

    def step(self, losses_by_rank):
        gradients = [
            torch.autograd.grad(sum(own) / len(own), parameters, retain_graph=True)
            for own, parameters in zip(zip(*losses_by_rank, strict=True), self.trained, strict=True)
        ]
        # Each optimizer steps from the same weights, and their changes add up.
        changes = []
        for number, parameters in enumerate(self.trained):
            before = [p.detach().clone() for p in parameters]
            for p, gradient in zip(parameters, gradients[number], strict=True):
                p.grad = gradient.clone()
            if number == 2:
                nn.utils.clip_grad_norm_(parameters, self.clip)
            self.optimizers[number].step()
            self.schedules[number].step()
            for p, old in zip(parameters, before, strict=True):
                changes.append((p, p.detach() - old))
                p.data.copy_(old)
        for p, change in changes:
            p.data.add_(change)
