"""Train the model of `litemux demo`, and pick its picture from digits that training never saw.

    pip install torch scikit-learn
    python scripts/train_demo.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak,
UCI Machine Learning Repository, CC BY 4.0), enlarged from 8x8 to 32x32.
"""

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.nn import functional

import litemux
from litemux import demo
from litemux.testing.builder import Builder

SIDE = 32
EPOCHS = 40
BATCH = 32


def convolution(inputs, outputs, kernel=1, stride=1, groups=1):
    # TFLite's SAME padding puts the odd pixel after the picture.
    before, after = (kernel - stride) // 2, (kernel - stride + 1) // 2
    conv = nn.Conv2d(inputs, outputs, kernel, stride, groups=groups, bias=False)
    return nn.Sequential(
        nn.ZeroPad2d((before, after, before, after)), conv, nn.BatchNorm2d(outputs), nn.ReLU()
    )


def network():
    return nn.Sequential(
        convolution(1, 16, kernel=3, stride=2),
        convolution(16, 16, kernel=3, stride=2, groups=16),
        convolution(16, 32),
        convolution(32, 32, kernel=3, stride=2, groups=32),
        convolution(32, 64),
        convolution(64, 64, kernel=3, groups=64),
        convolution(64, 64),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )


def jitter(pictures):
    """Shift, turn and scale each picture a little."""
    matrices = torch.eye(2, 3) + 0.08 * torch.randn(len(pictures), 2, 3)
    grid = functional.affine_grid(matrices, pictures.shape, align_corners=False)
    return functional.grid_sample(pictures, grid, align_corners=False)


def train(net, pictures, digits):
    optimizer = torch.optim.AdamW(net.parameters())
    steps = EPOCHS * -(-len(pictures) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(pictures)).split(BATCH):
            optimizer.zero_grad()
            functional.cross_entropy(net(jitter(pictures[batch])), digits[batch]).backward()
            optimizer.step()
            schedule.step()
    net.eval().requires_grad_(False)


def export(net):
    builder = Builder()
    x = builder.input((1, SIDE, SIDE, 1), name="image")
    for _, conv, norm, _ in net[:-3]:
        conv = nn.utils.fuse_conv_bn_eval(conv, norm)
        options = {"stride_w": conv.stride[0], "stride_h": conv.stride[0], "padding": "SAME"}
        options["fused_activation_function"] = "RELU"
        if conv.groups == 1:
            x = builder.op(
                "CONV_2D", x, conv.weight.permute(0, 2, 3, 1).numpy(), conv.bias.numpy(), **options
            )
        else:
            weights = conv.weight.permute(1, 2, 3, 0).numpy()
            x = builder.op("DEPTHWISE_CONV_2D", x, weights, conv.bias.numpy(), depth_multiplier=1, **options)
    x = builder.op("MEAN", x, np.int32([1, 2]))
    x = builder.op("FULLY_CONNECTED", x, net[-1].weight.numpy(), net[-1].bias.numpy())
    scores = builder.op("SOFTMAX", x, beta=1.0)
    scores.name = "scores"
    return builder.tflite(scores)


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    data = load_digits()
    pictures = functional.interpolate(torch.tensor(data.images).float()[:, None] / 16, SIDE, mode="bilinear")
    seen, unseen, seen_digits, unseen_digits = train_test_split(
        pictures, data.target, test_size=0.2, random_state=0
    )
    net = network()
    train(net, seen, torch.tensor(seen_digits))
    demo.MODEL.write_bytes(export(net))

    unseen = unseen.permute(0, 2, 3, 1).numpy()
    with litemux.load(demo.MODEL, backend="xnnpack") as model:
        right = model.run_batch(unseen)[0].argmax(axis=1) == unseen_digits
    print(f"{demo.MODEL.stat().st_size:,} bytes; right on {right.sum()} of {right.size} unseen digits")
    chosen = unseen[unseen_digits == demo.DIGIT][:1]
    np.save(demo.PICTURE, np.rint(chosen * 255).astype(np.uint8))


if __name__ == "__main__":
    main()
