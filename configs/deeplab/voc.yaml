# The published recipe: ResNet-101 on PASCAL VOC 2012. Give pretrained weights with --init-from.
seed: 1234
model:
  classes: 21
train:
  steps: 20000
validation:
  examples: 200
stages:
  deeplab:
    train: {accumulate: 10}
  crf-finetune:
    train: {accumulate: 2}
