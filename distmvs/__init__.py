"""Multi-view stereo on Ray: posed photos to depth maps and one fused point cloud."""
