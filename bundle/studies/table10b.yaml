# Published figures are from Zheng and Liu, BMVC 2025, in percent.
# Put VMamba's ImageNet checkpoint beside this file.
title: Table 10b. Backbones
datasets: ../paper_datasets.yaml
settings: {fit_thresholds: false}  # The paper's thresholds.
seeds: [0, 1, 2]
columns: [meta/mF, unseen/mF, odir/mF]
variants:
  - name: ResNet-101, MultiHeads
    configs: [methods/multiheads]
    published: [83.6 ± 0.7, 62.4 ± 1.5, 56.7 ± 0.6]
  - name: ResNet-101, PSScreen
    published: [84.2 ± 0.3, 65.9 ± 0.1, 64.1 ± 1.0]
  - name: ConvNeXt-T, MultiHeads
    configs: [methods/multiheads]
    settings: {backbone: convnext_tiny.fb_in1k}
    published: [83.6 ± 0.3, 64.4 ± 0.6, 55.8 ± 1.8]
  - name: ConvNeXt-T, PSScreen
    settings: {backbone: convnext_tiny.fb_in1k}
    published: [84.5 ± 0.2, 65.6 ± 0.7, 62.9 ± 0.8]
  - name: ConvNeXt V2-T, MultiHeads
    configs: [methods/multiheads]
    settings: {backbone: convnextv2_tiny.fcmae_ft_in1k}
    published: [84.4 ± 0.4, 65.1 ± 0.6, 58.1 ± 0.9]
  - name: ConvNeXt V2-T, PSScreen
    settings: {backbone: convnextv2_tiny.fcmae_ft_in1k}
    published: [84.5 ± 0.1, 65.3 ± 0.5, 63.7 ± 0.7]
  - name: Swin-T, MultiHeads
    configs: [methods/multiheads]
    settings: {backbone: swin_tiny_patch4_window7_224.ms_in1k}
    published: [83.6 ± 0.2, 65.5 ± 0.5, 56.1 ± 0.3]
  - name: Swin-T, PSScreen
    settings: {backbone: swin_tiny_patch4_window7_224.ms_in1k}
    published: [85.3 ± 0.5, 66.2 ± 0.3, 61.8 ± 0.5]
  - name: VMamba-T, MultiHeads
    configs: [methods/multiheads]
    settings: {backbone: vmamba_tiny, pretrained: vssm1_tiny_0230s_ckpt_epoch_264.pth}
    published: [84.0 ± 0.8, 64.3 ± 0.4, 56.8 ± 0.4]
  - name: VMamba-T, PSScreen
    settings: {backbone: vmamba_tiny, pretrained: vssm1_tiny_0230s_ckpt_epoch_264.pth}
    published: [84.9 ± 0.1, 65.3 ± 1.3, 62.6 ± 1.0]
