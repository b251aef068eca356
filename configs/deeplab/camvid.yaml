# An ImageNet ResNet-18 on CamVid's 11 classes, sized for two CPU cores.
model:
  encoder: timm-resnet18
  classes: 11
  aspp_rates: [2, 6, 12]
  weight_decay: 0
crf:
  refine: fused
  theta_alpha: 20
  theta_beta: 12
data:
  crop_height: 224
  crop_width: 224
  scale_range: [0.8, 1.25]
optimizer:
  name: adam
stages:
  deeplab:
    init: {source: timm/resnet18.a1_in1k}
    model: {training_stride: 16}
    train: {steps: 450, batch_per_tower: 2}
    optimizer:
      learning_rate: 2e-4
      schedule: {warmup_steps: 20}
      freeze: [encoder/conv1/*, encoder/layer1/*]
  crf-finetune:
    crf: {rate_multiplier: 1000}
    train: {steps: 100}
    optimizer:
      learning_rate: 1e-5
      freeze: [encoder/*]
