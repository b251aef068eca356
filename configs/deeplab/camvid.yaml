# An ImageNet ResNet-18 on CamVid's 11 classes, sized for two CPU cores.
model:
  encoder: timm-resnet18
  classes: 11
  aspp_rates: [2, 6, 12]
  weight_decay: 0
  head_rate_multiplier: 2
  loss_balance: 0.6
crf:
  refine: fused
  theta_alpha: 20
  theta_beta: 12
data:
  crop_height: 192
  crop_width: 192
  scale_range: [0.8, 1.25]
  crop_balance: 0.7
optimizer:
  name: adam
stages:
  deeplab:
    init: {source: timm/resnet18.a1_in1k}
    model: {training_stride: 16}
    train: {steps: 450, batch_per_tower: 3}
    optimizer:
      learning_rate: 8e-4  # suits timm's a1 weights, whose values are ten times the usual magnitude
      schedule: {warmup_steps: 20}
      freeze: [encoder/conv1/*, encoder/layer1/*]
  crf-finetune:
    crf: {rate_multiplier: 100}
    train: {steps: 100}
    optimizer:
      learning_rate: 1e-4
      freeze: [encoder/*]
