//! Compiles ONNX models and app manifests into tickwell bundles.
#![allow(dead_code)]

mod onnx;
