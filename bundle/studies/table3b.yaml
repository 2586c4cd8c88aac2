# Published figures are from Zheng and Liu, BMVC 2025, in percent.
# Put VMamba's ImageNet checkpoint beside this file.
title: Table 3b. Backbones
datasets: ../paper_datasets.yaml
settings: {fit_thresholds: false}  # The paper's thresholds.
seeds: [0, 1, 2]
columns: [meta/mQWK, unseen/mQWK, odir/mQWK]
variants:
  - name: ResNet-101, MultiHeads
    configs: [methods/multiheads]
    published: [75.0 ± 1.3, 44.2 ± 2.0, 27.7 ± 0.4]
  - name: ResNet-101, PSScreen
    published: [76.8 ± 0.8, 50.9 ± 0.1, 39.8 ± 1.3]
  - name: ConvNeXt-T, MultiHeads
    configs: [methods/multiheads]
    settings: {backbone: convnext_tiny.fb_in1k}
    published: [75.0 ± 0.7, 48.2 ± 1.2, 25.4 ± 2.3]
  - name: ConvNeXt-T, PSScreen
    settings: {backbone: convnext_tiny.fb_in1k}
    published: [76.6 ± 0.2, 49.6 ± 2.1, 37.0 ± 1.5]
  - name: ConvNeXt V2-T, MultiHeads
    configs: [methods/multiheads]
    settings: {backbone: convnextv2_tiny.fcmae_ft_in1k}
    published: [76.3 ± 0.7, 48.6 ± 1.2, 28.9 ± 1.3]
  - name: ConvNeXt V2-T, PSScreen
    settings: {backbone: convnextv2_tiny.fcmae_ft_in1k}
    published: [77.0 ± 0.2, 49.1 ± 0.5, 38.3 ± 1.0]
  - name: Swin-T, MultiHeads
    configs: [methods/multiheads]
    settings: {backbone: swin_tiny_patch4_window7_224.ms_in1k}
    published: [75.8 ± 0.8, 49.5 ± 0.7, 25.4 ± 0.3]
  - name: Swin-T, PSScreen
    settings: {backbone: swin_tiny_patch4_window7_224.ms_in1k}
    published: [79.3 ± 0.7, 50.8 ± 0.6, 35.5 ± 0.9]
  - name: VMamba-T, MultiHeads
    configs: [methods/multiheads]
    settings: {backbone: vmamba_tiny, pretrained: vssm1_tiny_0230s_ckpt_epoch_264.pth}
    published: [76.3 ± 1.0, 47.2 ± 0.5, 27.0 ± 0.4]
  - name: VMamba-T, PSScreen
    settings: {backbone: vmamba_tiny, pretrained: vssm1_tiny_0230s_ckpt_epoch_264.pth}
    published: [78.0 ± 0.7, 49.8 ± 1.7, 36.9 ± 1.8]
