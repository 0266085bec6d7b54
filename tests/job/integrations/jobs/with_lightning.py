"""A LightningModule, with mixed precision, validation, a checkpoint and a test."""

import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))
        if sys.argv[1] == "none":
            self.register_buffer("mean", torch.zeros(8))
        else:
            self.mean = torch.zeros(8)

    def forward(self, features):
        return self.net(features - self.mean)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch))

    def test_step(self, batch):
        self.tested_on = batch[0].device

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


torch.manual_seed(0)
loader = DataLoader(TensorDataset(torch.randn(64, 8), torch.randint(3, (64,))), batch_size=16, pin_memory=True)
best = lightning.pytorch.callbacks.ModelCheckpoint(monitor="loss")
trainer = lightning.Trainer(max_epochs=2, precision="16-mixed", callbacks=[best], enable_progress_bar=False)
model = Classifier()
trainer.fit(model, loader, loader)
trainer.test(model, loader, ckpt_path="best", verbose=False)
print("done", trainer.global_step, model.tested_on)
