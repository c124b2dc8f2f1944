"""One prover for each kind of part: linear, trees and modules."""
