"""Trains a ResNet on a batch that stays on the GPU, and prints the host's CPU time for a step of each epoch."""

import argparse
import gc
import time

import torch
import torchvision

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("--epochs", type=int, required=True)
parser.add_argument("--steps", type=int, required=True, help="in each epoch")
parser.add_argument("--takes-turns", action="store_true", help="wait for a line of input before each epoch")
options = parser.parse_args()

model = torchvision.models.get_model(options.model).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
images, labels = torch.randn(64, 3, 224, 224, device="cuda"), torch.randint(1000, (64,)).cuda()
gc.collect()  # a rehearsal puts off the first full collection, which is a cost of the imports and not of a step
for _ in range(options.epochs):
    if options.takes_turns:
        input()
    started = time.process_time()
    for _ in range(options.steps):
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print((time.process_time() - started) / options.steps, flush=True)
